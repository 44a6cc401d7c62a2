import llama_cpp
import pytest


@pytest.fixture(scope="session")
def converted(tmp_path_factory):
    """A folder of small models, each beside its GGUF."""
    folder = tmp_path_factory.mktemp("converted")
    llama_cpp.save_models(folder)
    return folder
