import base64

from sqlalchemy import make_url

from sidecar.injector.provisions import Provider

PROVIDER = Provider("k" * 32, "log", make_url("postgresql://owner:secret@db/log"), "ROOTS", {})


def provided(name, provider=PROVIDER, **annotations):
    credentials, authority, trust = provider.objects({"name": name, "annotations": annotations})
    secrets = credentials["data"] | authority["data"]
    return {
        key: base64.b64decode(value).decode() for key, value in secrets.items() if value
    } | trust["data"]


def differing(one, other):
    return {key for key in one if one[key] != other[key]}


def test_replicas_agree_and_nothing_is_shared_between_namespaces_or_fleets():
    red = provided("red")
    assert red == provided("red")
    assert len(set(red.values())) == len(red)
    assert differing(red, provided("blue")) == set(red)
    assert differing(red, provided("red", PROVIDER._replace(key="j" * 32))) == set(red)


def test_rotation_changes_all_but_the_key_of_the_split():
    red = provided("red")
    rotated = provided("red", **{"graygate.io/rotation": "2"})
    assert differing(red, rotated) == set(red) - {"GRAYGATE_KEY"}


def test_the_owners_login_and_the_ca_key_stay_out():
    red = provided("red")
    assert "owner" not in red["GRAYGATE_DB"]
    assert "secret" not in red["GRAYGATE_DB"]
    assert red["ca-bundle.crt"] == red["tls.crt"] + "ROOTS"
