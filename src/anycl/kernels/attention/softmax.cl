// A softmax over keys that arrive in blocks keeps each query's running peak and total, and rescales what it
// has summed whenever the peak rises.

// While every score so far is masked out, subtracting the peak itself would give NaN.
#define USABLE(peak) ((peak) == -INFINITY ? 0.0f : (peak))
// Where the model replaces NaN weights by 0, a row of nothing but masked scores gives 0.
#define NORMALIZED(type, sum, total) (ZERO_FOR_NAN && !((total) > 0) ? (type)0 : (sum) * (1 / (total)))
