"""The parts of deploy/local-cluster. It needs Linux and only the standard library."""
