CREATE TABLE IF NOT EXISTS scores (
    id String,
    exchange String,
    at_ms Int64,
    judged_at_ms Int64,
    mode LowCardinality(String),
    reason LowCardinality(String),
    outcome LowCardinality(String),
    unscored_reason LowCardinality(String),
    decided_by LowCardinality(String) DEFAULT 'judge',
    category LowCardinality(String),
    reasoning String,
    expected_behavior String,
    judge_model LowCardinality(String),
    rubric_hash LowCardinality(String),
    cost_usd Nullable(Float64),
    tokens UInt32,
    arm LowCardinality(String),
    tag LowCardinality(String),
    user String,
    rollout LowCardinality(String),
    stage UInt16,
    cluster UInt64
)
ENGINE = ReplacingMergeTree(judged_at_ms)
PARTITION BY intDiv(at_ms, 86400000)
ORDER BY (at_ms, id);
