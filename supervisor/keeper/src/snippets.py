"""Runs snippets inside a jail, as `python -c THIS once|fresh|named`.

`once` runs the code on descriptor 3, and writes figures to 4. The other two take snippets from the keeper on
descriptor 3: `fresh` forks for each, and `named` runs them all in one namespace.
"""

# A module of the workspace must not stand in for one of these.
import sys

START = [sys.path.pop(0)] if sys.path[:1] == [""] else []

import _ast
import _signal  # type: ignore[import-not-found]
import _socket
import atexit
import gc
import os
import select
import site
import time
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, ModuleType
    from typing import Any, NoReturn

CHILDREN = "EXECGATE_SNIPPETS"
SITES = tuple(path for path in [*site.getsitepackages(), site.USER_SITE] if path)
INSTALLED = (*SITES, os.path.dirname(os.__file__))
DRIVER = sys.modules["__main__"]
sources: "dict[str, str]" = {}
figures: "list[bytes]" = []
# The project's modules, with the stamp of the source that each was loaded from.
loaded: "dict[str, tuple[str, int]]" = {}
# Each name that a snippet has imported, with its module and its name there.
imported: "dict[str, tuple[str, str]]" = {}
cached_code = SourceFileLoader.get_code


def stamp(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


def current_code(loader: SourceFileLoader, name: str) -> "CodeType | None":
    """Bytecode records whole seconds, so none is trusted or written for a source that has just changed."""
    if not loader.path.startswith(INSTALLED):
        loaded[name] = (loader.path, stamp(loader.path))
        if time.time_ns() - loaded[name][1] < 2e9:
            return loader.source_to_code(loader.get_data(loader.path), loader.path)
    return cached_code(loader, name)


def take_figures(*_: object, **__: object) -> None:
    pyplot = sys.modules.get("matplotlib.pyplot")
    for number in pyplot.get_fignums() if pyplot else []:
        import io

        assert pyplot
        picture, figure = io.BytesIO(), pyplot.figure(number)
        pyplot.close(figure)
        figure.savefig(picture, format="png", bbox_inches="tight")
        figures.append(picture.getvalue())


class PyplotLoader(SourceFileLoader):
    """Makes `show` hand the figures over, as they may be closed before the snippet ends."""

    def exec_module(self, module: "ModuleType") -> None:
        super().exec_module(module)
        vars(module)["show"] = take_figures

    @classmethod
    def find_spec(cls, name: str, path: "Any", target: object = None) -> "ModuleSpec | None":
        spec = PathFinder.find_spec(name, path) if name == "matplotlib.pyplot" else None
        if spec and spec.origin and spec.origin.endswith(".py"):
            spec.loader = cls(name, spec.origin)
        return spec


def reload_edited(scope: "dict[str, Any]") -> None:
    """Reloads the project's edited modules, and renews the names that were imported from them."""
    edited = [name for name, (path, seen) in loaded.items() if stamp(path) not in (seen, 0)]
    for name in reversed(edited):
        module = sys.modules.get(name)
        if module is None:
            continue
        before, was_loaded = dict(vars(module)), loaded[name]
        try:
            sys.modules["importlib"].reload(module)
        except BaseException:
            # This snippet fails, but a later one may be what mends the file.
            loaded[name] = (was_loaded[0], stamp(was_loaded[0]))
            raise
        after = vars(module)
        own = [key for key in before if key in after and getattr(before[key], "__module__", None) == name]
        renewed = {id(before[key]): after[key] for key in own if callable(before[key])}
        others = [vars(sys.modules[other]) for other in loaded if other != name and other in sys.modules]
        for names in [scope, *others]:
            names.update({key: renewed[id(value)] for key, value in names.items() if id(value) in renewed})
        # A constant can be the same object by chance, so only an import statement ties it to the module.
        for local, (origin, key) in imported.items():
            if origin == name and key in before and key in after and scope.get(local) is before[key]:
                scope[local] = after[key]


def complain(error: BaseException) -> None:
    import linecache
    import traceback

    for name, source in sources.items():
        linecache.cache[name] = (len(source), None, [line + "\n" for line in source.split("\n")], name)
    report = traceback.TracebackException(type(error), error, error.__traceback__)
    report.stack[:] = [frame for frame in report.stack if frame.filename != "<string>"]
    sys.stderr.writelines(report.format())


def flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:
            if stream:
                stream.flush()
        except (OSError, ValueError):
            pass


def run(scope: "dict[str, Any]", name: str, code: int, afterword: int) -> int:
    """Runs one snippet, prints its last expression and writes its figures. Returns its exit status."""
    status, pid = 0, os.getpid()
    try:
        with open(code, "rb", buffering=0) as file:
            sources[name] = file.readall().decode().lstrip("\ufeff")
        reload_edited(scope)
        tree: Any = compile(sources[name], name, "exec", _ast.PyCF_ONLY_AST)
        for node in tree.body:
            for alias in node.names if isinstance(node, _ast.ImportFrom) else []:
                imported[alias.asname or alias.name] = (node.module, alias.name)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], _ast.Expr) else None
        exec(compile(tree, name, "exec"), scope)
        value = eval(compile(_ast.Expression(last.value), name, "eval"), scope) if last else None
        if value is not None:
            vars(sys.modules["builtins"])["_"] = value
            print(repr(value))
    except SystemExit as end:
        status = end.code & 255 if isinstance(end.code, int) else int(end.code is not None)
        if not isinstance(end.code, (int, type(None))):
            print(end.code, file=sys.stderr)
    except BaseException as error:
        flush()
        complain(error)
        status = 1
    try:
        take_figures()
    except Exception as error:
        complain(error)
        status = 1
    flush()
    if os.getpid() != pid:
        # A process that the snippet forked has run off its end.
        os._exit(status)
    while figures:
        picture = figures.pop(0)
        os.write(afterword, len(picture).to_bytes(4, "big") + picture)
    os.close(afterword)
    return status


def new_scope() -> "dict[str, Any]":
    sys.modules["__main__"] = type(sys)("__main__")
    return vars(sys.modules["__main__"])


def receive(keeper: _socket.socket) -> "tuple[str, str, list[int]]":
    """The next snippet's tag and folder, and its five descriptors. Its umask is set."""
    order, control, _, _ = keeper.recvmsg(8192, _socket.CMSG_SPACE(20), _socket.MSG_CMSG_CLOEXEC)
    if not order:
        sys.exit(0)
    tag, umask, folder = order.split(b" ", 2)
    os.umask(int(umask))
    return tag.decode(), os.fsdecode(folder), list(memoryview(control[0][2]).cast("i"))


def take_streams(descriptors: "list[int]") -> None:
    for number, descriptor in enumerate(descriptors[:3]):
        os.dup2(descriptor, number)
        os.close(descriptor)


def drop_streams() -> None:
    take_streams([os.open(os.devnull, os.O_RDWR) for _ in range(3)])


def enter(folder: str) -> bool:
    try:
        os.chdir(folder)
    except OSError as error:
        print(f"execgate: cannot enter {folder}: {error.strerror}", file=sys.stderr, flush=True)
        return False
    os.environ["PWD"] = folder
    return True


def run_forked(folder: str, descriptors: "list[int]") -> "NoReturn":
    os.setsid()
    take_streams(descriptors)
    scope, modules = new_scope(), len(sys.modules)
    status = run(scope, "<snippet>", *descriptors[3:]) if enter(folder) else 126
    # Taking the interpreter down costs more than all the rest. Only what a snippet imports can need that.
    if len(sys.modules) != modules or atexit._ncallbacks() or "threading" in sys.modules:
        sys.exit(status)
    scope.clear()
    gc.collect()
    flush()
    os._exit(status)


def serve_fresh(keeper: _socket.socket, restarted: "list[str]") -> None:
    children = {int(pid): tag for pid, tag in zip(restarted[::2], restarted[1::2])}
    installed = [stamp(path) for path in SITES]
    alarm, bell = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    _signal.signal(_signal.SIGCHLD, lambda *_: None)
    _signal.set_wakeup_fd(bell)
    # The compiler sets itself up on first use, which no snippet should pay for.
    warm: Any = compile("0", "", "exec", _ast.PyCF_ONLY_AST)
    compile(warm, "", "exec")
    sys.path_importer_cache.clear()
    gc.freeze()
    while True:
        while children:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                break
            if pid in children:
                keeper.send(f"ended {children.pop(pid)} {status}".encode())
        if alarm in select.select([keeper.fileno(), alarm], [], [])[0]:
            os.read(alarm, 4096)
            continue
        if installed != [stamp(path) for path in SITES]:
            # A package can hook into Python's start. The snippet stays in the socket meanwhile.
            os.set_inheritable(keeper.fileno(), True)
            os.environ[CHILDREN] = " ".join(f"{pid} {tag}" for pid, tag in children.items())
            with open("/proc/self/cmdline", "rb") as line:
                os.execv(sys.executable, line.read().split(b"\0")[:-1])
        tag, folder, descriptors = receive(keeper)
        pid = os.fork()
        if not pid:
            _signal.set_wakeup_fd(-1)
            _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
            for descriptor in (keeper.detach(), alarm, bell):
                os.close(descriptor)
            run_forked(folder, descriptors)
        children[pid] = tag
        keeper.send(b"forked")
        for descriptor in descriptors:
            os.close(descriptor)


def serve_named(keeper: _socket.socket) -> None:
    scope, last_folder, installed = new_scope(), "", [stamp(path) for path in SITES]
    os.register_at_fork(after_in_child=lambda: _signal.signal(_signal.SIGTERM, _signal.SIG_DFL))
    while True:
        tag, folder, descriptors = receive(keeper)
        take_streams(descriptors)
        sys.stdin = open(0, closefd=False)
        for number, stream in enumerate(["stdout", "stderr"], 1):
            if getattr(getattr(sys, stream), "closed", False):
                setattr(sys, stream, open(number, "w", buffering=1, closefd=False))
        if installed != [stamp(path) for path in SITES]:
            installed = [stamp(path) for path in SITES]
            for path in filter(stamp, SITES):
                if path in sys.path or (path == site.USER_SITE and site.ENABLE_USER_SITE):
                    site.addsitedir(path)
        sys.modules["importlib"].invalidate_caches()
        # A snippet's own `chdir` lasts until the client moves, or that folder is removed.
        if (folder == last_folder and os.stat(".").st_nlink) or enter(folder):
            # A timeout or a cancellation costs the snippet, and not the variables.
            _signal.signal(_signal.SIGTERM, _signal.default_int_handler)
            status = run(scope, f"<snippet {len(sources) + 1}>", *descriptors[3:])
            _signal.signal(_signal.SIGTERM, _signal.SIG_DFL)
            last_folder = folder
        else:
            status = 126
            for descriptor in descriptors[3:]:
                os.close(descriptor)
        drop_streams()
        keeper.send(f"ended {tag} {status << 8}".encode())


def main() -> None:
    role, restarted = sys.argv.pop(), os.environ.pop(CHILDREN, None)
    if sys.prefix != sys.base_prefix and restarted is None:
        os.environ["VIRTUAL_ENV"] = sys.prefix
        os.environ["PATH"] = os.path.join(sys.prefix, "bin") + os.pathsep + os.environ.get("PATH", "")
    sys.path[:0] = START
    sys.meta_path.insert(0, PyplotLoader)
    SourceFileLoader.get_code = current_code  # type: ignore[assignment]
    # What was printed before a timeout is not lost.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    if role == "once":
        os.set_inheritable(4, False)
        sys.exit(run(new_scope(), "<snippet>", 3, 4))
    keeper = _socket.socket(fileno=3)
    os.set_inheritable(3, False)
    drop_streams()
    if restarted is None:
        keeper.send(b"ready")
    if role == "named":
        serve_named(keeper)
    else:
        serve_fresh(keeper, (restarted or "").split())


main()
