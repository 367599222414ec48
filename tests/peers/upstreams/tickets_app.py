"""A FastAPI app, written as its users write one. It runs in the peers' environment, on the port that it is given."""

import hashlib
import sys
from typing import Annotated, Literal

import uvicorn
from fastapi import FastAPI, Form, Header, HTTPException, Query, Response, UploadFile
from pydantic import BaseModel, Field

app = FastAPI(title="Tickets")
tickets = []


class NewTicket(BaseModel):
    title: str = Field(pattern="^team/")
    priority: Literal["low", "high"] = "low"
    assignee: str | None = "nobody"


class Ticket(NewTicket):
    id: int
    given: list[str]


@app.post("/tickets", status_code=201)
def create_ticket(ticket: NewTicket, x_team: Annotated[str | None, Header()] = None) -> Ticket:
    if any(each.title == ticket.title for each in tickets):
        raise HTTPException(422, [{"loc": ["body", "title"], "msg": "is already taken", "type": "value_error"}])
    given = sorted(ticket.model_fields_set | ({"x-team"} if x_team else set()))
    tickets.append(Ticket(id=len(tickets) + 1, given=given, **ticket.model_dump()))
    return tickets[-1]


@app.get("/tickets", responses={200: {"headers": {"X-Total-Count": {"schema": {"type": "integer"}}}}})
def list_tickets(
    response: Response,
    ids: Annotated[list[int] | None, Query()] = None,
    size: Annotated[int, Query(alias="page[size]")] = 10,
) -> list[Ticket]:
    found = [each for each in tickets if ids is None or each.id in ids]
    response.headers["X-Total-Count"] = str(len(found))
    return found[:size]


@app.post("/tickets/{ticket_id}/files")
async def attach_files(ticket_id: int, files: list[UploadFile], note: Annotated[str, Form()]):
    parts = [[each.filename, each.content_type, hashlib.sha256(await each.read()).hexdigest()] for each in files]
    return {"ticket": ticket_id, "note": note, "files": parts}


@app.get("/tickets/{ticket_id}/badge")
def get_badge(ticket_id: int):
    """FastAPI declares JSON for this, although it answers with an image."""
    return Response(b"\x89PNG\r\n\x1a\n" + bytes(range(256)), media_type="image/png")


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
