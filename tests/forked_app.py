"""A web application for gunicorn, whose agent is made and used before the workers are forked."""

import os
from urllib.parse import unquote

from safla import Agent
from safla.testing import ScriptedModel, word_embeddings

agent = Agent("Route the ticket.", model=ScriptedModel("cards"), embeddings=word_embeddings)
agent.ask("warm up")


def app(environ, start_response):
    answer = agent.ask(unquote(environ["QUERY_STRING"]) or "are you up")
    if environ["QUERY_STRING"]:
        agent.feedback(answer.id, score=1)
    start_response("200 OK", [])
    return [f"{os.getpid()} {answer.id}".encode()]
