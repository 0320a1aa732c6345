"""What a thread's call to a model has to tell the calls that it makes."""

import threading

from maskfuse.hf._documents import Documents


class _Running(threading.local):
    documents: Documents | None = None
    on_trial = False  # The call is one of ours, to see how the model behaves.


running = _Running()
