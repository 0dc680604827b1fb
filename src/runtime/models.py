"""An agent's chat and embedding models, each made when it is first needed."""

import hashlib
import json
import re
from functools import cached_property
from typing import Any

from safla import config, processes
from safla.config.extra import variables_in
from safla.learning.divergence import Vector
from safla.models import embeddings
from safla.models.chain import Chain
from safla.models.litellm import LiteLLMModel
from safla.models.protocol import Model
from safla.runtime.embedder_check import EmbedderCheck
from safla.runtime.plugins import Plugins
from safla.storage.ledger import Ledger


class AgentModels:
    def __init__(self, settings: config.Loop, plugins: Plugins, chains: dict[str, Chain], ledger: Ledger) -> None:
        """`chains` is shared with the agent's other set-ups, so that they all know which model is down."""
        self._instructions = settings.instructions
        self._settings = settings.models
        self._plugins = plugins
        self._chains = chains
        self._embedder_check = EmbedderCheck(ledger, settings.name, repr(settings.models.embeddings))
        self._label_vectors: dict[str, Vector] = {}
        self._embedding_labels = processes.new_lock()

    @cached_property
    def tiers(self) -> dict[str, Chain]:
        """The policy's models by name, cheapest first."""
        if self._settings.policy:
            chains = [self._chain(self._settings.policy)]
        else:
            chains = [self._chain(choice) for choice in self._settings.tiers or ()]
        return {chain.name: chain for chain in chains}

    @cached_property
    def reflector(self) -> Chain | None:
        if self._settings.reflector:
            return self._chain(self._settings.reflector)
        return next(reversed(self.tiers.values()), None)

    @cached_property
    def basis(self) -> str | None:
        """What a lesson's evidence holds for. None where no model is configured, which says nothing either way."""
        if not self.reflector:
            return None
        material = json.dumps([list(self.tiers), " ".join(self._instructions.split())])
        return hashlib.sha256(material.encode()).hexdigest()[:12]

    @property
    def embeddings_name(self) -> str:
        return embeddings.identity(self._settings)

    @property
    def embed(self) -> embeddings.Embedder:
        """Raises `InputError` if the agent's stored vectors came from another model."""
        self._embedder_check.require(self.unchecked_embedder)
        return self.unchecked_embedder

    @cached_property
    def unchecked_embedder(self) -> embeddings.Embedder:
        if re.fullmatch(config.IMPORT, self.embeddings_name):
            return embeddings.Embedder(self._plugins.load(self.embeddings_name))
        return embeddings.configured(self._settings)

    def reads_whole(self, text: str) -> bool:
        """Whether all of the text goes into its vector. Texts that differ only past the cut look the same."""
        return self.unchecked_embedder.reads_whole(text)

    def embed_labels(self, labels: list[str]) -> list[Vector]:
        """All the lanes of a new run ask for these at the same moment, and one of them does the work."""
        embed = self.embed
        with self._embedding_labels:
            new = [label for label in labels if label not in self._label_vectors]
            vectors = embed.many([embeddings.label_text(label) for label in new])
            self._label_vectors.update(zip(new, vectors, strict=True))
            return [self._label_vectors[label] for label in labels]

    def _chain(self, choice: Any) -> Chain:
        name = repr([choice, self._settings])
        if name not in self._chains:
            members = choice if isinstance(choice, list) else [choice]
            models = [self._model(member) for member in members]
            self._chains[name] = Chain(models, retries=self._settings.retries, cooldown=self._settings.cooldown)
        return self._chains[name]

    def _model(self, member: str | config.Endpoint) -> Model:
        if isinstance(member, config.Endpoint):
            endpoint = self._inherited_by_tables() | member.model_dump(exclude_none=True)
        elif member.startswith(config.PYTHON):
            model: Model = self._plugins.load(member)
            return model
        else:
            endpoint = {"name": member, **self._settings.model_dump(include=set(config.Endpoint.model_fields))}
        options = self._settings.model_dump(include={"timeout", "temperature", "max_output_tokens"}, exclude_unset=True)
        return LiteLLMModel(**endpoint, **options)

    def _inherited_by_tables(self) -> dict[str, Any]:
        """A table may lead to another server, so it gets no option that holds a secret."""
        extra = {name: value for name, value in self._settings.extra.items() if not variables_in(value)}
        return {"reasoning_effort": self._settings.reasoning_effort, "extra": extra}
