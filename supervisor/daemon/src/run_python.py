def _run() -> None:
    """Run the code on descriptor 3 as if Python had been given the file named in argv[1]."""
    import os
    import sys

    with open(3, "rb") as file:
        source = file.read()
    scope = sys.modules["__main__"].__dict__
    del scope["_run"], sys.argv[0]
    name = "<string>"
    if sys.argv[0] != "-c":
        name = scope["__file__"] = os.path.abspath(sys.argv[0])
        scope["__cached__"] = None
        if sys.path[:1] == [""]:
            sys.path[0] = os.path.dirname(os.path.realpath(name))
    try:
        exec(compile(source, name, "exec"), scope)
    except Exception as error:
        # The first frame is this function's own.
        frames = error.__traceback__.tb_next if error.__traceback__ else None
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)


_run()
