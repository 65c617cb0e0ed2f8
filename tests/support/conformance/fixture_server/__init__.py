"""The parts of `fixture.py`."""
