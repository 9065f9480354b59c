"""The Perceptron and the Online Perceptron."""
