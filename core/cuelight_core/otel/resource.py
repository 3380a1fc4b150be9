"""What spans and events share: who sends them, and how they find their parent."""

from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

SCOPE = "cuelight"

_PROPAGATOR = TraceContextTextMapPropagator()


def resource() -> Resource:
    return Resource.create({SERVICE_NAME: SCOPE}).merge(OTELResourceDetector().detect())


def context_of(traceparent: str) -> Context:
    """A missing or malformed header gives an empty context, in which a span starts a trace."""
    return _PROPAGATOR.extract({"traceparent": traceparent}) if traceparent else Context()
