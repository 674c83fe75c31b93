"""The routes of a service's history."""

from aiohttp import web

from ..history.history import History
from ..history.query import PARAMETERS, HistoryReport
from ..history.records import Page
from .document import Document, Encoded
from .responses import as_json, json_response
from .routes import Route


def incidents_route(history: History, *, user_names: bool = True) -> Route:
    async def incidents(request: web.Request) -> web.Response:
        from ..history.parameters import parse_query

        report = await history.query(parse_query(request.query, history.clock.wall()))
        return json_response(report if user_names else report.without_users())

    summary = "Past and present faults, or a ranking of hosts, parts or checks."
    return Route("GET", "/v1/incidents", incidents, summary, HistoryReport, query=PARAMETERS)


def records_route(history: History, *, user_names: bool = True) -> Route:
    async def records(request: web.Request) -> web.Response:
        page = await history.page(request.query.get("after", ""))
        return json_response(page if user_names else page.without_users())

    summary = "The history, page by page, for the cluster service to copy."
    return Route("GET", "/v1/records", records, summary, Page, query={"after": "The last page's cursor."})


class HistoryHead(Document):
    """For /v1/changes. Its tag is the cursor of a reader that has everything."""

    def __init__(self, history: History, host: str) -> None:
        super().__init__()
        self._history, self._body = history, as_json({"schema": 1, "host": host})
        history.subscribe(lambda _: self.update(history.head))

    async def current(self) -> Encoded:
        return Encoded(self._body, self._history.head)
