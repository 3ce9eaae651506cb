"""A sandbox backend for deepagents."""

# Types are checked both with the framework installed and without it.
# mypy: disable-error-code="import-not-found", allow-subclassing-any

import asyncio
import base64
import os
import re
from pathlib import PurePosixPath

from deepagents.backends import protocol, utils
from deepagents.backends.protocol import BackendProtocol, FileInfo, GrepMatch
from deepagents.backends.sandbox import BaseSandbox

from .. import Client, Edit, Error, Options, RequestError, Result
from ._report import MAX_CHARACTERS, clip, exit_code, explained

GREP_LINE = re.compile(rb"^([^\0\n]+)\0(\d+):(.*)$", re.MULTILINE)
# The framework's codes, by the system's words for them.
CODES = {
    "No such file or directory": "file_not_found",
    "Permission denied": "permission_denied",
    "Read-only file system": "permission_denied",
    "s a directory": "is_directory",
}


class Sandbox(BaseSandbox):
    """Paths are the real ones. Searching and reading are plain reads, which ask nobody."""

    def __init__(self, client: Client) -> None:
        self._client = client

    @property
    def id(self) -> str:
        return f"execgate:{self._client.workspace}:{self._client.session}"

    def execute(self, command: str, *, timeout: int | None = None) -> protocol.ExecuteResponse:
        try:
            return _response(self._client.run(command, **_options(timeout)))
        except Error as error:
            return protocol.ExecuteResponse(f"execgate: {error}", 125)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> protocol.ExecuteResponse:
        try:
            # If the task is cancelled meanwhile, the stream is dropped, which cancels its request.
            stream = await asyncio.to_thread(self._client.stream, command, **_options(timeout))
            try:
                return _response(await asyncio.to_thread(stream.result))
            finally:
                stream.cancel()
        except Error as error:
            return protocol.ExecuteResponse(f"execgate: {error}", 125)

    def ls(self, path: str) -> protocol.LsResult:
        try:
            names = self._client.list_folder(path)
        except Error as error:
            return protocol.LsResult(error=str(error))
        entries = [FileInfo(path=self._absolute(path, name), is_dir=name.endswith("/")) for name in names]
        return protocol.LsResult(entries=entries)

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> protocol.ReadResult:
        binary = utils._get_backend_read_file_type(file_path) != "text"
        try:
            content = self._client.read_file(file_path, binary=binary)
        except Error as error:
            return protocol.ReadResult(error=str(error))
        if binary:
            data = utils.create_file_data(base64.b64encode(content).decode(), encoding="base64")
            return protocol.ReadResult(file_data=data)
        data = utils.create_file_data(content.decode("utf-8-sig", errors="replace"))
        return utils.slice_read_response(data, offset, limit)

    def write(self, file_path: str, content: str) -> protocol.WriteResult:
        try:
            self._client.write_file(file_path, content)
        except Error as error:
            return protocol.WriteResult(error=str(error))
        return protocol.WriteResult(path=file_path)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> protocol.EditResult:
        try:
            count = 1
            if replace_all:
                content = self._client.read_file(file_path).decode(errors="surrogateescape")
                count = content.count(old_string) or content.replace("\r\n", "\n").count(old_string)
            self._client.patch_file(file_path, [Edit(old_string, new_string, replace_all)])
        except Error as error:
            return protocol.EditResult(error=str(error))
        return protocol.EditResult(path=file_path, occurrences=count)

    def delete(self, file_path: str) -> protocol.DeleteResult:
        if not file_path:
            return protocol.DeleteResult(error="the path is empty")
        try:
            self._client.run(["rm", "-r", "--", file_path]).check()
        except Error as error:
            return protocol.DeleteResult(error=str(error))
        return protocol.DeleteResult(path=file_path)

    def glob(self, pattern: str, path: str | None = None) -> protocol.GlobResult:
        root = self._absolute(path)
        try:
            is_wanted = utils.compile_grep_include_glob(pattern)
            find = ["find", f"{root}/", "-name", ".git", "-prune", "-o", "-type", "f", "-print0"]
            found, is_cut = self._search(find, b"\0")
        except (Error, ValueError) as error:
            return protocol.GlobResult(error=str(error))
        paths = sorted(self._absolute(name.decode(errors="replace")) for name in found.split(b"\0")[:-1])
        matches = [FileInfo(path=name, is_dir=False) for name in paths if is_wanted(_within(name, root))]
        return protocol.GlobResult(matches=matches, truncated=is_cut)

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
        ignore_case: bool = False,
    ) -> protocol.GrepResult:
        root, flags = self._absolute(path), "-rHnFZIi" if ignore_case else "-rHnFZI"
        try:
            is_wanted = utils.compile_grep_include_glob(glob) if glob else None
            found, is_cut = self._search(["grep", flags, "--exclude-dir=.git", "-e", pattern, root], b"\n")
        except (Error, ValueError) as error:
            return protocol.GrepResult(error=str(error))
        lines = ([part.decode(errors="replace") for part in line] for line in GREP_LINE.findall(found))
        matches = [
            GrepMatch(path=name, line=int(number), text=text.removesuffix("\r"))
            for name, number, text in lines
            if not is_wanted or is_wanted(_within(name, root))
        ]
        shown = matches[:max_count]
        return protocol.GrepResult(matches=shown, truncated=is_cut or len(shown) < len(matches))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[protocol.FileUploadResponse]:
        responses = [protocol.FileUploadResponse(path) for path, _ in files]
        for response, (path, content) in zip(responses, files, strict=True):
            try:
                self._client.write_file(path, content)
            except Error as error:
                response.error = _code(error)
        return responses

    def download_files(self, paths: list[str]) -> list[protocol.FileDownloadResponse]:
        responses = [protocol.FileDownloadResponse(path) for path in paths]
        for response in responses:
            try:
                response.content = self._client.read_file(response.path)
            except Error as error:
                response.error = _code(error)
        return responses

    # `BaseSandbox` sends each of these as a script. The protocol's own run the methods above in a thread.
    als = BackendProtocol.als
    aread = BackendProtocol.aread
    awrite = BackendProtocol.awrite
    aedit = BackendProtocol.aedit
    aglob = BackendProtocol.aglob
    agrep = BackendProtocol.agrep

    def _absolute(self, *parts: str | None) -> str:
        return os.path.normpath(self._client.workspace.joinpath(*filter(None, parts)))

    def _search(self, argv: list[str], separator: bytes) -> tuple[bytes, bool]:
        """The whole records that it prints, and whether some may be missing."""
        result = self._client.run(argv, binary=True)
        found = result.stdout_bytes
        if result.status != "exited" or (result.stderr_bytes and not found):
            raise RequestError(result)
        if result.stdout_dropped:
            found = found.partition(b"\n[%d bytes dropped]\n" % result.stdout_dropped)[0]
        return found[: found.rfind(separator) + 1], bool(result.stdout_dropped or result.stderr_bytes)


def _options(timeout: int | None) -> Options:
    return {"merge": True, "timeout": timeout} if timeout else {"merge": True}


def _response(result: Result) -> protocol.ExecuteResponse:
    output = result.stdout + result.stderr
    is_cut = bool(result.stdout_dropped) or len(output) > MAX_CHARACTERS
    return protocol.ExecuteResponse(explained(clip(output), result), exit_code(result), is_cut)


def _within(path: str, root: str) -> str:
    return PurePosixPath(path).name if path == root else os.path.relpath(path, root)


def _code(error: Error) -> str:
    return next((code for words, code in CODES.items() if words in str(error)), str(error))
