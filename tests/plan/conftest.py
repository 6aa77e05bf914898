import tarfile

import pytest


@pytest.fixture(scope="session")
def cases(shared, tmp_path_factory):
    """The conformance case folders, sorted, under `plans` and under `beyond_kaldi`."""
    root = tmp_path_factory.mktemp("cases")
    for name in ("plans", "beyond_kaldi"):
        with tarfile.open(shared / "conformance" / f"{name}.tar.gz") as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                path = root / member.name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(archive.extractfile(member).read())
    return {folder.name: sorted(folder.iterdir()) for folder in root.iterdir()}
