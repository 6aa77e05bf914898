from tests.pytorch.conftest import one_torch_thread as one_torch_thread
