"""Reconstructions made elsewhere: the task of `fieldbound compare`."""
