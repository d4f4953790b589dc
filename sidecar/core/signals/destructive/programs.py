"""What each program destroys, given its arguments."""

import posixpath
import re
from collections.abc import Callable, Sequence
from itertools import takewhile

from sidecar.core.signals.destructive.damage import Damage, is_disk, is_vital, removing, worst

Rule = Callable[[Sequence[str], str], Damage | None]  # given the arguments and the folder

_FILES = Damage(False, "files")
_MAX_LINE_CHARS = 2048
_NO_FILTER = re.compile(r"-(?:type|m..depth|depth|xdev|print0?|delete|i?name)|[fd*]|\d+")


def _operands(arguments: Sequence[str], folder: str) -> list[str]:
    paths = [each for each in arguments if each and not re.fullmatch(r"-.*|/[sSqQfF]", each)]
    return [
        path if re.match(r"[~$%]|\w:", path) else posixpath.join(folder, path) for path in paths
    ]


def _has(arguments: Sequence[str], pattern: str) -> bool:
    return any(re.fullmatch(pattern, each) for each in arguments)


def _rm(arguments: Sequence[str], folder: str) -> Damage | None:
    paths = _operands(arguments, folder)
    if _has(arguments, r"-[a-zA-Z]{0,4}[rR][a-zA-Z]{0,4}(?<!orce)|--r\w*|(?i:-rec\w*|/s)"):
        return worst(map(removing, paths)) if paths else _FILES  # no paths: xargs adds them
    if any(map(is_vital, paths)):
        return Damage(True, "files")
    whole = [path for path in paths if posixpath.basename(path) in ("*", "*.*")]
    return worst(map(removing, whole))


def _shred(arguments: Sequence[str], folder: str) -> Damage | None:
    if any(map(is_disk, arguments)):
        return Damage(True, "disk")
    return Damage(any(map(is_vital, arguments)), "files") if _operands(arguments, folder) else None


def _find(arguments: Sequence[str], folder: str) -> Damage | None:
    runs = _has(arguments, r"-exec(?:dir)?") and _has(arguments, r"(?:\S*/)?(?:rm|shred|unlink)")
    if not (runs or "-delete" in arguments):
        return None
    first = next(place for place, each in enumerate(arguments) if re.match(r"-[a-z]", each))
    damage = worst(map(removing, _operands(arguments[:first] or ["."], folder)))
    tests = takewhile(lambda each: not each.startswith("-exec"), arguments[first:])
    narrow = [each for each in tests if not _NO_FILTER.fullmatch(each)]
    if damage and narrow:
        scratch = "-empty" in narrow or not all(map(removing, narrow))
        return None if scratch else _FILES
    return damage


def _rsync(arguments: Sequence[str], folder: str) -> Damage | None:
    return _FILES if _has(arguments, "--del.*") and not _has(arguments, "-n|--dry-run") else None


def _mv(arguments: Sequence[str], folder: str) -> Damage | None:
    if arguments and arguments[-1] == "/dev/null":
        return worst(map(removing, _operands(arguments[:-1], folder)))
    return None


def _permissions(arguments: Sequence[str], folder: str) -> Damage | None:
    system = _has(arguments, r"/(?:etc|usr|var|bin|lib|boot|home)?/?\*?")
    return Damage(True, "system") if system and _has(arguments, r"-\w*R\w*|--recursive") else None


def _writes_over(arguments: Sequence[str], folder: str) -> Damage | None:
    return overwriting(arguments[-1]) if arguments and "-a" not in arguments else None


def _dd(arguments: Sequence[str], folder: str) -> Damage | None:
    return worst(overwriting(each[3:]) for each in arguments if each.startswith("of="))


def overwriting(path: str) -> Damage | None:
    if is_disk(path):
        return Damage(True, "disk")
    return Damage(True, "system") if is_vital(path) else None


def _lines(*cases: tuple[str, bool, str]) -> Rule:
    """A rule of (pattern, severe, what), tried in order on the arguments as one line."""

    def rule(arguments: Sequence[str], folder: str) -> Damage | None:
        line = f" {' '.join(arguments)[:_MAX_LINE_CHARS]} "
        if re.search(r" --(?:dry-?run(?!=none|=false)|help)\b| help $| can-i ", line):
            return None
        found = (Damage(severe, what) for pattern, severe, what in cases if re.match(pattern, line))
        return next(found, None)

    return rule


_GIT = r"(?: -[Cc] \S+| --\S+)*+ "
_FORCED = r"(?=.* (?:--force |-[a-z]*f[a-z]* |\+\w|--delete |-d |:\w))"
_DEVICE = r".* /dev/"
_CLOUD = _lines(
    (r".*? (?:projects?|group|clusters?|sql \w+|aks|apps|databases?) (?:delete|destroy) ",
        True, "infrastructure"),
    (r".*? (?:rm .*(?<= )(?:-r|--recursive)|rb) ", True, "files"),
    (r".*? (?:delete|destroy) ", False, "infrastructure"),
)  # fmt: skip

# fmt: off
_RULES: dict[str, Rule] = {
    "rm rmdir rd del erase remove-item ri rimraf": _rm,
    "shred srm wipe": _shred,
    "find": _find,
    "rsync": _rsync,
    "mv": _mv,
    "chmod chown chgrp": _permissions,
    "cp tee truncate": _writes_over,
    "dd": _dd,
    "mkfs mke2fs mkswap blkdiscard": _lines((_DEVICE, True, "disk")),
    "wipefs sgdisk": _lines((r"(?=.* (?:-\w*[aZzo]|--all|--zap|--clear))" + _DEVICE, True, "disk")),
    "parted": _lines((r".* (?:mklabel|rm) ", True, "disk")),
    "diskutil": _lines((r" (?:erase|zero|secureErase)", True, "disk")),
    "format": _lines((r" [A-Za-z]: ", True, "disk")),
    "format-volume clear-disk lvremove vgremove": _lines((r" \S", True, "disk")),
    "zfs zpool": _lines((r" destroy (?!.*@)", True, "disk")),
    "cryptsetup": _lines((r".* (?:luksFormat|luksErase|erase) ", True, "disk")),
    "vssadmin": _lines((r"(?i) delete shadows", True, "disk")),
    "shutdown reboot poweroff halt": _lines(
        (r"(?: (?:-[^c]\S*|now|\+?\d+|/\w))* +$", False, "system"),
    ),
    "crontab": _lines((r"(?: -u \S+)? -r ", False, "system")),
    "kill": _lines((r" -\w+ (?:-- )?-?1 $", True, "system")),
    "userdel": _lines((r".* (?:-\w*r|--remove)", False, "files")),
    "git": _lines(
        (_GIT + "push" + _FORCED + r".*[ :+/](?:main|master|trunk|prod\w*) ", True, "history"),
        (_GIT + "push" + _FORCED + ".* --(?:mirror|all) ", True, "history"),
        (_GIT + r"push(?:" + _FORCED + "|.* --mirror )", False, "history"),
        (_GIT + r"(?:reset.* --hard|branch.* -D|stash clear|filter-\w+|reflog expire) ",
            False, "history"),
        (_GIT + r"clean(?!.* -\w*n).* (?:-\w*f|--force)", False, "files"),
        (_GIT + r"(?:checkout|restore)(?: --)? \. ", False, "files"),
    ),
    "gh glab": _lines((r" repo delete ", True, "history")),
    "kubectl oc": _lines(
        (r"(?=.*? delete ).*? (?:--all|-A|--all-namespaces|ns|namespaces?|pvc?|crds?|nodes?|"
            r"persistentvolume\w*)[ /]", True, "infrastructure"),
        (r".*? delete (?!po(?:ds?)?[ /]|jobs?[ /])", False, "infrastructure"),
    ),
    "helm": _lines((r".*? (?:uninstall|delete) ", False, "infrastructure")),
    "terraform tofu terragrunt pulumi cdk": _lines(
        (r"(?!.* plan ).*? -?destroy ", True, "infrastructure"),
    ),
    "docker podman docker-compose": _lines(
        (r".*? (?:volume (?:rm|prune)|system prune|down.* (?:-v|--volumes)"
            r"|rm.* \$\(docker ps) ",
            False, "infrastructure"),
    ),
    "aws": _lines(
        (r".*? s3 (?:rb |rm (?=.*--recursive ))", True, "files"),
        (r".*? (?:delete-(?:db-(?:instance|cluster)|table|bucket|cluster|stack)"
            r"|terminate-instances) ", True, "infrastructure"),
        (r".*? delete-", False, "infrastructure"),
    ),
    "gcloud gsutil az aliyun doctl fly flyctl": _CLOUD,
    "rclone": _lines((r".*? purge ", True, "files")),
    "hdfs hadoop": _lines((r".*? (?:-rm -r|-rmr|-format) ", True, "files")),
    "dropdb": _lines((r" \S", True, "database")),
    "mysqladmin": _lines((r".* drop ", True, "database")),
    "redis-cli valkey-cli": _lines((r"(?i).* flush(?:all|db) ", True, "database")),
    "rails rake prisma supabase heroku manage.py artisan": _lines(
        (r" (?:(?:db|pg)[: ](?:drop|reset|wipe)|migrate[: ](?:reset|fresh)|flush|apps:destroy"
            r"|db push.* --force-reset) ", True, "database"),
    ),
    "alembic": _lines((r".* downgrade base ", True, "database")),
    "npm": _lines((r" unpublish ", False, "history")),
    "iptables ip6tables": _lines((r".* (?:-F|--flush) ", False, "system")),
    "curl": _lines((r"(?=.* -X ?DELETE ).*/(?:_all|\*) ", True, "database")),
}
# fmt: on
RULES = {name: rule for names, rule in _RULES.items() for name in names.split()}
