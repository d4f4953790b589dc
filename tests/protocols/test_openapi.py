import jsonschema_rs
import pytest
from structlog.testing import capture_logs

from sidecar.core.errors import Refusal
from sidecar.protocols.base import Reply, Request
from sidecar.protocols.body import Body
from sidecar.protocols.rest.exchange import RestExchange
from sidecar.protocols.rest.naming import guess_operation, normal_path
from sidecar.protocols.rest.openapi import load_api

SHOP = """
openapi: 3.0.3
info: {title: Shop, version: 2027-01-01}
servers: [{url: "https://shop.test/{version}", variables: {version: {default: v1}}}]
paths:
  /orders/{order}:
    parameters: [{name: order, in: path, schema: {type: string}}]
    post:
      operationId: refund
      summary: Refund an order.
      x-graygate-risk: money
      parameters: [{$ref: "#/components/parameters/Amount"}]
      responses:
        200: {content: {application/json: {schema: {$ref: "#/components/schemas/Refund"}}}}
  /orders/latest:
    post: {responses: {}}
components:
  parameters:
    Amount: {name: amount, in: query, schema: {type: number}}
  schemas:
    Refund:
      type: object
      required: [total]
      properties:
        total: {type: number, minimum: 0, exclusiveMinimum: true}
        note: {type: string, nullable: true}
        earlier: {$ref: "#/components/schemas/Refund"}
"""


def load(tmp_path, text=SHOP, encoding="utf-8", **options):
    (tmp_path / "api.yaml").write_text(text, encoding)
    return load_api(tmp_path / "api.yaml", **options)


def exchange(api, target, server="shop.test"):
    return RestExchange(Request("POST", server, target, {}), Body(b""), [api])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_operation_gives_the_name_the_risk_and_typed_arguments(encoding, tmp_path):
    (call,) = exchange(load(tmp_path, encoding=encoding), "/v1/Orders/ab/?amount=600").calls
    assert (call.tool, call.arguments) == ("refund", {"order": "ab", "amount": 600.0})
    assert (call.spec.risk, call.spec.description) == ("money", "Refund an order.")


def test_a_fixed_path_wins_and_other_servers_are_not_described(tmp_path):
    api = load(tmp_path)
    assert exchange(api, "/v1/orders/latest").calls[0].tool == "POST /orders/latest"
    assert exchange(api, "/v1/orders/12", "bank.test").calls[0].tool == "POST /v1/orders/{id}"
    anywhere = load(tmp_path, any_server=True)
    assert exchange(anywhere, "/v1/orders/12", "bank.test").calls[0].tool == "refund"


@pytest.mark.parametrize(
    ("old", "new"),
    [("Refund an order.", ""), ("Refund an order.", "404"), ("shop.test/", "Shop.test:443/")],
)
def test_files_as_people_write_them_give_the_same_name(old, new, tmp_path):
    api = load(tmp_path, SHOP.replace(old, new))
    assert exchange(api, "/v1/orders/1").calls[0].tool == "refund"


def test_a_schema_that_cannot_be_used_is_reported(tmp_path):
    with capture_logs() as logs:
        load(tmp_path)
        load(tmp_path, SHOP.replace("minimum: 0", "minimum: n/a"))
    assert [line["operation"] for line in logs] == ["refund"]


def test_a_result_carries_the_schema_of_its_status(tmp_path):
    def schema(status):
        reading = exchange(api, "/v1/orders/1").read_reply(Reply(status, {}), Body(b"{}"))
        return reading.observations[0].spec.output_schema

    api = load(tmp_path)
    valid = jsonschema_rs.validator_for(schema(200)).is_valid
    assert valid({"total": 1, "note": None, "earlier": {"total": 2}})
    assert not valid({"total": 0})
    assert not valid({"total": 1, "earlier": {}})
    assert schema(404) is None


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("money", "cash", "x-graygate-risk is 'cash'; use one of read"),
        ("#/components/parameters", "other.yaml#", "leaves the file"),
        ("  Amount:", "  Other:", "leads nowhere"),
        ("openapi: 3.0.3", "swagger: '2.0'", "OpenAPI 3"),
        ("post: {responses: {}}", "post: 1", "POST /orders/latest: this is not valid OpenAPI"),
        ("paths:", "paths: [", "line"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(old, new, cause, tmp_path):
    with pytest.raises(Refusal, match=r"api\.yaml") as refusal:
        load(tmp_path, SHOP.replace(old, new))
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("/", "/"),
        ("/orders/123?x=1", "/orders/{id}"),
        ("/v1beta1/oauth2/s3/x.json", "/v1beta1/oauth2/s3/x.json"),
        ("/users/a@b.test/files/0b7e-44f1/A1042", "/users/{id}/files/{id2}/{id3}"),
        ("/jobs/12:cancel", "/jobs/{id}:cancel"),
        ("/%6Frders//x/../7;a=b/", "/orders/{id}"),
        ("/a\\..\\orders/./7#x", "/orders/{id}"),
    ],
)
def test_without_a_file_the_path_names_the_tool(target, name):
    assert guess_operation("GET", normal_path(target))[0].name == f"GET {name}"
