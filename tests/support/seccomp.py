"""A seccomp filter, such as a container or somebody else's unit puts on the command."""

ERRNO, KILL = 0x50000, 0x80000000


def filtering(answer, call=443):
    """Code after which a system call, by default quotactl_fd, gets this answer."""
    return f"""
import ctypes, struct
rules = [(0x20, 0, 0, 0), (0x15, 0, 1, {call}), (0x06, 0, 0, {answer}), (0x06, 0, 0, 0x7FFF0000)]
program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0  # PR_SET_NO_NEW_PRIVS
assert prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(program)), 0, 0) == 0  # PR_SET_SECCOMP
"""
