"""The conventions of scikit-learn around the host layer: parameters, labels, attributes and saved files."""
