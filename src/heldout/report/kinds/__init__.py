"""What each kind of result says. Its module has an `outline` and the sentences of its `methods`."""
