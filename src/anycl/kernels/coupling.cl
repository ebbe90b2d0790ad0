// Pairwise coupling by coordinate descent. An item takes one row, whose classes' shares it keeps to itself.

KERNEL(PARAMETERS) {
    EACH_TASK(task) {
        const INDEX row = task * GROUP_SIZE + ITEM;
        SCALAR shares[CLASSES], slopes[CLASSES];
        for (int i = 0; i < CLASSES; i++) shares[i] = (SCALAR)1 / CLASSES;
        for (int sweep = 0; sweep < MOST_SWEEPS && row < rows; sweep++) {
            SCALAR objective = 0, error = 0;
            for (int i = 0; i < CLASSES; i++) {
                slopes[i] = 0;
                for (int j = 0; j < CLASSES; j++) slopes[i] += form(ARGUMENTS, row, i, j, 1) * shares[j];
                objective += shares[i] * slopes[i];
            }
            for (int i = 0; i < CLASSES; i++) error = fmax(error, fabs(slopes[i] - objective));
            if (error < tolerance) break;
            for (int i = 0; i < CLASSES; i++) {
                const SCALAR own = form(ARGUMENTS, row, i, i, 1), step = (objective - slopes[i]) / own;
                const SCALAR total = 1 + step;
                shares[i] += step;
                objective = (objective + step * (step * own + 2 * slopes[i])) / (total * total);
                for (int j = 0; j < CLASSES; j++) {
                    slopes[j] = (slopes[j] + step * form(ARGUMENTS, row, i, j, 1)) / total;
                    shares[j] /= total;
                }
            }
        }
        for (int i = 0; i < CLASSES && row < rows; i++) store(ARGUMENTS, shares[i], row, i, 1);
    }
}
