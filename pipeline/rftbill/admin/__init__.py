"""What operators do to a running pipeline: set it up, feed it, wait for it, check it and repair it.

May import anything but stream and cli.
"""
