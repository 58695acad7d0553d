"""Object stores."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from modelconv.storage.faults import is_conflict
from modelconv.storage.place import Info
from modelconv.storage.remote.backend import Backend, Reply, pieces_of

_PART_BYTES = 8 << 20
_PARTS_IN_FLIGHT = 3
_MOST_PARTS = 10_000


class Bucket(Backend):
    is_bucket = True
    lists_at_once = True
    parallel = 16

    def send(self, local: Path, path: str, check: Callable[[], None]) -> None:
        check()
        self.filesystem.put_file(str(local), path)

    def create(self, path: str, data: bytes) -> bool:
        try:
            self.filesystem.pipe_file(path, data, mode="create")
        except OSError as error:
            if not is_conflict(error):
                raise
        return True

    def remove_folder(self, path: str) -> None:
        pass  # a prefix goes with its last object


class S3(Bucket):
    """s3fs moves ten parts of 50 MiB at a time, and may take each from another version."""

    @contextmanager
    def get(self, path: str, start: int, stop: int | None) -> Iterator[Reply]:
        bucket, key, version = self.filesystem.split_path(path)
        options = {"VersionId": version} if version else {}
        if start or stop is not None:
            options["Range"] = f"bytes={start}-{'' if stop is None else stop - 1}"
        answer = self.filesystem.call_s3("get_object", Bucket=bucket, Key=key, **options)
        body, span = answer["Body"], answer.get("ContentRange")
        size = int(span.rpartition("/")[2]) if span else answer["ContentLength"]
        start = start if span else 0

        async def close() -> None:
            body.close()

        try:
            pieces = pieces_of(partial(self._wait_for, body.read), start, stop)
            yield Reply(Info(size, answer.get("ETag", "")), start, pieces)
        finally:
            self._wait_for(close)

    def send(self, local: Path, path: str, check: Callable[[], None]) -> None:
        size = local.stat().st_size
        if size <= _PART_BYTES:
            return super().send(local, path, check)
        from concurrent.futures import ThreadPoolExecutor

        bucket, key, _ = self.filesystem.split_path(path)
        call = partial(self.filesystem.call_s3, Bucket=bucket, Key=key)
        call = partial(call, UploadId=call("create_multipart_upload")["UploadId"])
        step = max(_PART_BYTES, -(-size // _MOST_PARTS))

        def send_part(number: int) -> dict[str, Any]:
            with open(local, "rb") as file:
                file.seek((number - 1) * step)
                answer = call("upload_part", PartNumber=number, Body=file.read(step))
            return {"PartNumber": number, "ETag": answer["ETag"]}

        try:
            with ThreadPoolExecutor(max(1, _PARTS_IN_FLIGHT * _PART_BYTES // step)) as threads:
                parts = list(threads.map(send_part, range(1, -(-size // step) + 1)))
            check()
            call("complete_multipart_upload", MultipartUpload={"Parts": parts})
        except BaseException:
            with suppress(Exception):
                call("abort_multipart_upload")
            raise

    def remove_folder(self, path: str) -> None:
        """Servers that keep their objects in real folders show an empty one as a key."""
        bucket, key, _ = self.filesystem.split_path(path)
        if key and not self.children(path):
            self.filesystem.call_s3("delete_object", Bucket=bucket, Key=f"{key}/")
