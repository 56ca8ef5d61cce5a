# A receiver sends none, and whatever it might send gives no state.
REPLIES = [b"unexpected\n"]
