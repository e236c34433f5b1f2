"""The tasks that go on an encoder, one in each file."""
