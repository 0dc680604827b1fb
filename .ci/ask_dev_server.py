"""Start `langgraph dev` in a project that `safla init` wrote, and fail unless it learns and then answers a task."""

import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx

TIMEOUT_SECONDS = 300
LOG_PATH = Path("server.log")


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until_ready(client: httpx.Client, server: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if client.get("/ok").is_success:
                return
        time.sleep(0.5)
    raise RuntimeError(f"`langgraph dev` did not become ready; exit code: {server.returncode}.")


def run_graph(client: httpx.Client, graph_input: dict[str, str], context: dict[str, int]) -> dict:
    thread_id = client.post("/threads", json={}).raise_for_status().json()["thread_id"]
    body = {"assistant_id": "safla", "input": graph_input, "context": context}
    state = client.post(f"/threads/{thread_id}/runs/wait", json=body).raise_for_status().json()
    if "__error__" in state:
        raise RuntimeError(f"The graph failed on input {graph_input}: {state['__error__']}")
    return state


def check_answer(client: httpx.Client) -> None:
    """With no model, memory answers, so the loop first learns from some of the sample tickets."""
    run_graph(client, {}, {"max_iterations": 20})
    view = run_graph(client, {"task": "I was charged twice"}, {})["view"]
    if view["source"] != "memory" or not view["answer"]:
        raise RuntimeError(f"Expected an answer from memory; got {view}.")
    print(f"`langgraph dev` answered {view['answer']!r}.")


def main() -> None:
    port = find_free_port()
    command = ["langgraph", "dev", "--no-browser", "--no-reload", "--port", str(port)]
    with (
        LOG_PATH.open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=TIMEOUT_SECONDS, trust_env=False) as client,
    ):
        try:
            wait_until_ready(client, server)
            check_answer(client)
        except Exception:
            print(LOG_PATH.read_text(), file=sys.stderr)
            raise
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
