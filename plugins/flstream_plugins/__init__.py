"""The recognition stages that ship with flstream, a package for each family."""
