"""`anycl run` on a folder: a batch job that can be interrupted and resumed."""
