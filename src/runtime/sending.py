"""Sending one request to one model: in view of LangChain's callbacks, and as a stream where a caller reads along."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from safla.models.chain import Billed, Sender
from safla.models.drafts import Draft, VerbatimDraft
from safla.models.protocol import Model, Reply, Request, StreamingModel, Unusable
from safla.models.usage import with_estimated_usage
from safla.projections.redaction import Redactor
from safla.runtime.reader import Reader

if TYPE_CHECKING:
    from safla.runtime.tracing import ModelRun


class TracedSender(Sender):
    """It asks for a stream only where a callback passes tokens on, as Studio's does."""

    def __init__(self, redact: Redactor) -> None:
        self._redact = redact

    def send(self, model: Model, request: Request) -> Reply:
        # Late, so that commands which call no model do not load LangChain.
        from safla.runtime import tracing

        self.unfinished = None
        run = tracing.ModelRun(model.name, request, self._redact)
        try:
            with run.hiding_inner_runs():
                reply = self._reply_from(model, request, self._listener_for(request, run))
        except Billed as error:
            run.end(error.reply)
            raise
        except BaseException as error:
            run.fail(error)
            raise
        run.end(reply)
        return reply

    def _listener_for(self, request: Request, run: ModelRun) -> _TokenListener | None:
        return _TokenListener(run) if run.wants_tokens else None

    def _reply_from(self, model: Model, request: Request, listener: _TokenListener | None) -> Reply:
        if listener is None or not isinstance(model, StreamingModel):
            return model.complete(request)
        try:
            return model.complete_streaming(request, listener)
        except Exception:
            if listener.written or listener.has_left:
                self.unfinished = _reply_so_far(model, request, "".join(listener.written))
            # A connection that we cut ourselves is no failure of the model.
            listener.check()
            raise


class StreamingSender(TracedSender):
    """Without `shows_pieces` the reader sees nothing yet, but can still stop the model."""

    def __init__(self, redact: Redactor, reader: Reader, *, shows_pieces: bool) -> None:
        super().__init__(redact)
        self._reader = reader
        self._shows_pieces = shows_pieces

    def may_try_again(self) -> bool:
        """Another reply would not go on from the text that was shown."""
        return not self._reader.text_seen

    def confirm(self, answer: str) -> None:
        """Raises unless the answer is still wanted, and begins with the text that was shown."""
        self._reader.check()
        if not answer.startswith(self._reader.text_seen):
            raise Unusable("the reply went on to give another answer than the one that was streamed")

    def _listener_for(self, request: Request, run: ModelRun) -> _TokenListener:
        draft = (VerbatimDraft if request.verbatim else Draft)(expects_json=request.schema is not None)
        return _AnswerListener(run, self._reader, draft if self._shows_pieces else None)


class _TokenListener:
    """Passes a reply's tokens to the callbacks."""

    def __init__(self, run: ModelRun) -> None:
        self._run = run
        self.written: list[str] = []

    @property
    def has_left(self) -> bool:
        return False

    def check(self) -> None:
        """Raises if the reply is no longer wanted. Callbacks always hear it out."""

    def write(self, text: str) -> None:
        if text:
            self.written.append(text)
            self._run.add_token(text)

    def aborting_with(self, abort: Callable[[], None]) -> AbstractContextManager[None]:
        return nullcontext()


class _AnswerListener(_TokenListener):
    """Also passes the answer in those tokens to a reader."""

    def __init__(self, run: ModelRun, reader: Reader, draft: Draft | None) -> None:
        super().__init__(run)
        self._reader = reader
        self._draft = draft

    @property
    def has_left(self) -> bool:
        return self._reader.dropped.is_set()

    def check(self) -> None:
        self._reader.check()

    def write(self, text: str) -> None:
        super().write(text)
        self.check()
        if self._draft and (piece := self._draft.extend(text)):
            self._reader.show(piece)

    def aborting_with(self, abort: Callable[[], None]) -> AbstractContextManager[None]:
        return self._reader.aborting_with(abort)


def _reply_so_far(model: StreamingModel, request: Request, text: str) -> Reply:
    """A server sends its count at the end, but charges for what it wrote until then."""
    reply = with_estimated_usage(Reply(text, 0, 0, cut_off=True), request, text)
    return replace(reply, cost_usd=model.cost_of(reply))
