"""The steps of matrix factorisations that are not products."""
