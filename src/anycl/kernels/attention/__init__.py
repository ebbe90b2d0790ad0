"""Attention that never stores its scores: softmax(f(Q K)) V, where f is any element-wise expression."""
