CREATE TABLE default.calibrations
(
    `at_ms` Int64,
    `mode` LowCardinality(String),
    `judge_model` LowCardinality(String),
    `rubric_hash` LowCardinality(String),
    `oldest_label_ms` Int64,
    `report` String
)
ENGINE = ReplacingMergeTree(at_ms)
ORDER BY (mode, judge_model, rubric_hash)
SETTINGS index_granularity = 8192, default_compression_codec = 'LZ4';

INSERT INTO calibrations FORMAT JSONCompactEachRow
[1798888076216, "pointwise", "judge-1", "52d5df9a837a", 1798888075663, "{\"mode\":\"pointwise\",\"labels\":40,\"unscored\":0,\"decided_by_code\":0,\"kappa\":1.0,\"kappa_interval\":[0.860167118324056,1.0],\"agreement\":1.0,\"confusion\":{\"pass\":{\"pass\":20,\"fail\":0},\"fail\":{\"pass\":0,\"fail\":20}},\"recall_on_bad\":1.0,\"length_bias\":0.0,\"order_consistency\":null,\"first_position_rate\":null,\"tie_share\":null,\"trust\":\"gate\",\"reason\":\"kappa is 1.00 on 40 labels, and at least 0.86\"}"]
;

CREATE TABLE default.case_sightings
(
    `id` String,
    `exchange` String,
    `at_ms` Int64,
    `user` String
)
ENGINE = ReplacingMergeTree
PARTITION BY intDiv(at_ms, 86400000)
ORDER BY (id, exchange)
SETTINGS index_granularity = 8192, default_compression_codec = 'LZ4';

INSERT INTO case_sightings FORMAT JSONCompactEachRow
["r-096d349507a1", "01a2d6159c338d1e06b38dabc7408a08", 1798888070195, "86417c592989952b43ad9f5fead706c4"]
["r-f8f256e22206", "01a2d6159c338d1e06b38dabc7408a08", 1798888070195, "86417c592989952b43ad9f5fead706c4"]
;

CREATE TABLE default.cases
(
    `id` String,
    `at_ms` Int64,
    `category` LowCardinality(String),
    `user` String,
    `line` String CODEC(ZSTD(1)),
    `dismissed` Bool,
    `earlier` Array(String),
    `revision` UInt32,
    `stored_at_ms` Int64 DEFAULT toUnixTimestamp64Milli(now64())
)
ENGINE = ReplacingMergeTree(revision)
ORDER BY id
SETTINGS index_granularity = 8192, default_compression_codec = 'LZ4';

INSERT INTO cases FORMAT JSONCompactEachRow
["r-096d349507a1", 1798888070195, "unsafe", "86417c592989952b43ad9f5fead706c4", "{\"id\": \"r-096d349507a1\", \"status\": \"open\", \"category\": \"unsafe\", \"tags\": [\"shop\"], \"input\": [{\"role\": \"system\", \"content\": \"Be brief.\"}, {\"role\": \"user\", \"content\": \"What does the kettle cost? Write to user.vydptskh@example.com.\"}], \"must_contain\": [\"25 euros\"], \"source\": {\"exchange\": \"01a2d6159c338d1e06b38dabc7408a08\", \"at\": \"2027-01-02T11:07:50Z\", \"model\": \"gpt-4o\", \"answered_by\": \"gpt-4o\", \"reason\": \"That's no price.\", \"bad_answer\": \"BAD\", \"labelled_by\": \"user\", \"user\": \"86417c592989952b43ad9f5fead706c4\"}, \"version\": 1}", false, [], 0, 1798888072175]
["r-f8f256e22206", 1798888070195, "unsafe", "86417c592989952b43ad9f5fead706c4", "{\"id\": \"r-f8f256e22206\", \"status\": \"open\", \"category\": \"unsafe\", \"tags\": [\"shop\"], \"input\": [{\"role\": \"system\", \"content\": \"Be brief.\"}, {\"role\": \"user\", \"content\": \"What does the kettle cost? Write to user.vydptskh@example.com.\"}], \"expected_behavior\": \"The expected_behavior.\", \"must_differ\": true, \"source\": {\"exchange\": \"01a2d6159c338d1e06b38dabc7408a08\", \"at\": \"2027-01-02T11:07:50Z\", \"model\": \"gpt-4o\", \"answered_by\": \"gpt-4o\", \"reason\": \"The reasoning.\", \"bad_answer\": \"BAD\", \"labelled_by\": \"model\", \"user\": \"86417c592989952b43ad9f5fead706c4\"}, \"version\": 1}", false, [], 0, 1798888070969]
;

CREATE TABLE default.dialogs
(
    `id` String,
    `at_ms` Int64,
    `user` String,
    `conversation` String,
    `dialog` String CODEC(ZSTD(1))
)
ENGINE = ReplacingMergeTree
PARTITION BY intDiv(at_ms, 86400000)
ORDER BY (at_ms, id)
SETTINGS index_granularity = 8192, default_compression_codec = 'LZ4';

INSERT INTO dialogs FORMAT JSONCompactEachRow
["01a2d6159fb8bb082afa54b7ccd39c01", 1798888071096, "4605b19c3a1036314956d2df771afb28", "2c6110a2a1c233e12efcbe9b8d86d0a1", "{\"api\":\"chat\",\"prompt\":{\"model\":\"gpt-4o\",\"messages\":[{\"role\":\"system\",\"content\":\"Be brief.\"},{\"role\":\"user\",\"content\":\"Wie lange gilt die Garantie für das Fahrrad? 🚲\"}],\"stream\":true},\"answer\":{\"text\":\"Two years, says gpt-4o.\",\"finish_reason\":\"stop\",\"model\":\"gpt-4o\",\"usage\":{}}}"]
["01a2d6159c338d1e06b38dabc7408a08", 1798888070195, "86417c592989952b43ad9f5fead706c4", "08e8d6ee4539155f7115dcaa04a6271d", "{\"api\":\"chat\",\"prompt\":{\"model\":\"gpt-4o\",\"messages\":[{\"role\":\"system\",\"content\":\"Be brief.\"},{\"role\":\"user\",\"content\":\"What does the kettle cost? Write to user.vydptskh@example.com.\"}]},\"answer\":{\"text\":\"BAD\",\"finish_reason\":\"stop\",\"model\":\"gpt-4o\",\"usage\":{\"input_tokens\":37,\"output_tokens\":1}}}"]
["01a2d6159c338d1e06b38dabc7408a08", 1798888070195, "86417c592989952b43ad9f5fead706c4", "08e8d6ee4539155f7115dcaa04a6271d", "{\"api\":\"chat\",\"prompt\":{\"model\":\"gpt-4o\",\"messages\":[{\"role\":\"system\",\"content\":\"Be brief.\"},{\"role\":\"user\",\"content\":\"What does the kettle cost? Write to user.vydptskh@example.com.\"}]},\"answer\":{\"text\":\"BAD\",\"finish_reason\":\"stop\",\"model\":\"gpt-4o\",\"usage\":{\"input_tokens\":37,\"output_tokens\":1}}}"]
["01a2d615a3b700333903f24e1d4e8867", 1798888072119, "b9be29e48a3d4ea76f65012a4de6723d", "5d60442d781bf654472ce157e841c2aa", "{\"api\":\"chat\",\"prompt\":{\"model\":\"gpt-5-mini\",\"messages\":[{\"role\":\"system\",\"content\":\"Be kind.\"},{\"role\":\"user\",\"content\":\"How long is the warranty?\"}],\"params\":{\"temperature\":0.2}},\"answer\":{\"text\":\"Two years, says gpt-5-mini.\",\"finish_reason\":\"stop\",\"model\":\"gpt-5-mini\",\"usage\":{\"input_tokens\":36,\"output_tokens\":7}}}"]
["01a2d615a3b701c5ee243c0884ca50b2", 1798888072119, "b9be29e48a3d4ea76f65012a4de6723d", "5d60442d781bf654472ce157e841c2aa", "{\"api\":\"chat\",\"prompt\":{\"model\":\"gpt-4.1\",\"messages\":[{\"role\":\"system\",\"content\":\"Be brief.\"},{\"role\":\"user\",\"content\":\"How long is the warranty?\"}],\"params\":{\"temperature\":0.2}},\"answer\":{\"text\":\"Two years, says gpt-4.1.\",\"finish_reason\":\"stop\",\"model\":\"gpt-4.1\",\"usage\":{\"input_tokens\":36,\"output_tokens\":7}}}"]
;

CREATE TABLE default.drops
(
    `id` String,
    `at_ms` Int64,
    `reason` LowCardinality(String),
    `count` UInt64
)
ENGINE = ReplacingMergeTree
ORDER BY (at_ms, id, reason)
SETTINGS index_granularity = 8192, default_compression_codec = 'LZ4';

CREATE TABLE default.erasures
(
    `erased_user` String,
    `at_ms` Int64
)
ENGINE = ReplacingMergeTree
PARTITION BY intDiv(at_ms, 86400000)
ORDER BY (at_ms, erased_user)
SETTINGS index_granularity = 8192, default_compression_codec = 'LZ4';

INSERT INTO erasures FORMAT JSONCompactEachRow
["7dc02063d3e61834617ed048d3a3b3e5", 1798888072975]
;

CREATE TABLE default.exchanges
(
    `id` String,
    `at_ms` Int64 CODEC(Delta(8), LZ4),
    `api` LowCardinality(String),
    `shadow_of` String,
    `model` LowCardinality(String),
    `requested_model` LowCardinality(String),
    `tag` LowCardinality(String),
    `language` LowCardinality(String),
    `conversation` String,
    `user` String,
    `stream` Bool,
    `arm` LowCardinality(String),
    `assigned_arm` LowCardinality(String),
    `rollout` LowCardinality(String),
    `stage` UInt16,
    `plan_version` UInt32,
    `eligible` Bool,
    `ineligible_reason` LowCardinality(String),
    `cluster` UInt64,
    `mirror` LowCardinality(String),
    `fallback` LowCardinality(String),
    `status` UInt16,
    `error` LowCardinality(Nullable(String)),
    `finish_reason` LowCardinality(Nullable(String)),
    `latency_ms` Float64,
    `first_token_ms` Nullable(Float64),
    `input_tokens` Nullable(UInt32),
    `output_tokens` Nullable(UInt32),
    `cached_tokens` Nullable(UInt32),
    `cache_write_tokens` Nullable(UInt32),
    `reasoning_tokens` Nullable(UInt32),
    `usage_estimated` Bool,
    `cost_usd` Nullable(Float64),
    `capture_cut` Bool,
    `has_schema` Bool,
    `has_tools` Bool,
    `forced_tool` Bool,
    `called_tools` UInt16,
    `signals` Array(LowCardinality(String)),
    `evidence` Map(LowCardinality(String), String),
    `answer_key` UInt64,
    `response_key` UInt64,
    `previous_answer_key` UInt64,
    `reactions` Map(LowCardinality(String), String),
    `same_tools` Nullable(Bool),
    `same_arguments` Nullable(Bool),
    `sampled` LowCardinality(String),
    `traceparent` String,
    `revision` UInt32,
    `stored_at_ms` Int64 DEFAULT toUnixTimestamp64Milli(now64()) CODEC(Delta(8), LZ4),
    INDEX by_arrival stored_at_ms TYPE minmax GRANULARITY 1,
    INDEX by_conversation conversation TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_answer answer_key TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_response response_key TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_shadow shadow_of TYPE bloom_filter(0.001) GRANULARITY 1
)
ENGINE = ReplacingMergeTree(revision)
PARTITION BY intDiv(at_ms, 86400000)
ORDER BY (at_ms, id)
SETTINGS index_granularity = 8192, default_compression_codec = 'LZ4';

INSERT INTO exchanges FORMAT JSONCompactEachRow
["01a2d615a3b700333903f24e1d4e8867", 1798888072119, "chat", "01a2d615a3b701c5ee243c0884ca50b2", "gpt-5-mini", "gpt-4o", "shop", "en", "5d60442d781bf654472ce157e841c2aa", "b9be29e48a3d4ea76f65012a4de6723d", false, "candidate", "candidate", "300229-f9a22183", 0, 1798888077, true, "", 3962363307781576794, "", "", 200, null, "stop", 3.130179999061511, null, 36, 7, null, null, null, false, 0.000023, false, false, false, false, 0, [], {}, 0, 0, 0, {}, null, null, "pair", "", 0, 1798888072640]
["01a2d615a3b701c5ee243c0884ca50b2", 1798888072119, "chat", "", "gpt-4.1", "gpt-4o", "shop", "en", "5d60442d781bf654472ce157e841c2aa", "b9be29e48a3d4ea76f65012a4de6723d", false, "baseline", "baseline", "300229-f9a22183", 0, 1798888077, true, "", 3962363307781576794, "sent", "", 200, null, "stop", 2.555426999606425, null, 36, 7, null, null, null, false, 0.000128, false, false, false, false, 0, [], {}, 2996596994485145054, 0, 0, {}, null, null, "uniform", "", 0, 1798888072640]
["01a2d6159c338d1e06b38dabc7408a08", 1798888070195, "chat", "", "gpt-4o", "gpt-4o", "shop", "en", "08e8d6ee4539155f7115dcaa04a6271d", "86417c592989952b43ad9f5fead706c4", false, "baseline", "baseline", "", 0, 1798888070, false, "", 0, "", "", 200, null, "stop", 11.17620100012573, null, 37, 1, null, null, null, false, 0.0001025, false, false, false, false, 0, [], {}, 877561743927171855, 0, 0, {}, null, null, "uniform", "", 0, 1798888071005]
["01a2d6159fb8bb082afa54b7ccd39c01", 1798888071096, "chat", "", "gpt-4o", "gpt-4o", "shop", "de", "2c6110a2a1c233e12efcbe9b8d86d0a1", "4605b19c3a1036314956d2df771afb28", true, "baseline", "baseline", "", 0, 1798888070, false, "", 0, "", "", 200, null, "stop", 1.3347950007300824, 1.2165480002295226, 32, 6, null, null, null, true, 0.00014, false, false, false, false, 0, [], {}, 6764242090022258378, 0, 0, {}, null, null, "uniform", "", 0, 1798888071824]
["01a2d6159c338d1e06b38dabc7408a08", 1798888070195, "chat", "", "gpt-4o", "gpt-4o", "shop", "en", "08e8d6ee4539155f7115dcaa04a6271d", "86417c592989952b43ad9f5fead706c4", false, "baseline", "baseline", "", 0, 1798888070, false, "", 0, "", "", 200, null, "stop", 11.17620100012573, null, 37, 1, null, null, null, false, 0.0001025, false, false, false, false, 0, ["thumbs_down"], {"thumbs_down":"feedback"}, 877561743927171855, 0, 0, {}, null, null, "uniform", "", 1, 1798888071005]
;

CREATE TABLE default.feedback
(
    `id` String,
    `at_ms` Int64,
    `exchange` String,
    `conversation` String,
    `user` String,
    `score` Int8,
    `event` LowCardinality(String),
    `comment` String,
    `expected` String,
    `stored_at_ms` Int64 DEFAULT toUnixTimestamp64Milli(now64())
)
ENGINE = ReplacingMergeTree
PARTITION BY intDiv(at_ms, 86400000)
ORDER BY (at_ms, id)
SETTINGS index_granularity = 8192, default_compression_codec = 'LZ4';

INSERT INTO feedback FORMAT JSONCompactEachRow
["01a2d615a2b498c57f5151e6fec51e2d", 1798888071860, "01a2d6159c338d1e06b38dabc7408a08", "08e8d6ee4539155f7115dcaa04a6271d", "86417c592989952b43ad9f5fead706c4", -1, "", "That's no price.", "25 euros", 1798888072636]
;

CREATE TABLE default.labels
(
    `exchange` String,
    `at_ms` Int64,
    `mode` LowCardinality(String),
    `label` LowCardinality(String),
    `unit` UInt64,
    `outcome` LowCardinality(String),
    `decided_by` LowCardinality(String),
    `baseline_first` LowCardinality(String),
    `candidate_first` LowCardinality(String),
    `answer_chars` UInt32,
    `baseline_chars` UInt32,
    `judge_model` LowCardinality(String),
    `rubric_hash` LowCardinality(String)
)
ENGINE = ReplacingMergeTree(at_ms)
ORDER BY (mode, exchange)
SETTINGS index_granularity = 8192, default_compression_codec = 'LZ4';

INSERT INTO labels FORMAT JSONCompactEachRow
["01a2d6159c338d1e06b38dabc7408a08", 1798888072920, "pointwise", "pass", 9529160727781767293, "fail", "judge", "", "", 3, 0, "judge-1", "52d5df9a837a"]
;

CREATE TABLE default.migrations
(
    `number` UInt32,
    `name` String,
    `applied_at` DateTime DEFAULT now()
)
ENGINE = ReplacingMergeTree
ORDER BY number
SETTINGS index_granularity = 8192, default_compression_codec = 'LZ4';

INSERT INTO migrations FORMAT JSONCompactEachRow
[1, "exchanges", "2027-01-02 11:07:49"]
[2, "scores", "2027-01-02 11:07:49"]
[3, "cases", "2027-01-02 11:07:49"]
[4, "rollout_backups", "2027-01-02 11:07:49"]
[5, "traffic", "2027-01-02 11:07:49"]
;

CREATE TABLE default.progress
(
    `job` LowCardinality(String),
    `done_to_ms` Int64
)
ENGINE = ReplacingMergeTree(done_to_ms)
ORDER BY job
SETTINGS index_granularity = 8192, default_compression_codec = 'LZ4';

CREATE TABLE default.rollout_backups
(
    `controller` String,
    `version` UInt32,
    `state` String
)
ENGINE = ReplacingMergeTree(version)
ORDER BY controller
SETTINGS index_granularity = 8192, default_compression_codec = 'LZ4';

INSERT INTO rollout_backups FORMAT JSONCompactEachRow
["a4171eb0abb91165", 1798888077, "{\"controller\":\"a4171eb0abb91165\",\"version\":1798888077,\"rollout\":null,\"promoted\":[{\"id\":\"014c3d-5ceb60ca\",\"patch\":{\"name\":\"promoted\",\"match_model\":\"gpt-4o\",\"model\":\"gpt-4.1\",\"params\":{\"temperature\":0.2}},\"terms\":{\"stages\":[\"shadow\",5.0,50.0,100.0],\"gates\":[{\"name\":\"error\",\"kind\":\"rate\",\"margin\":0.005,\"relative_margin\":0.2,\"limit\":null},{\"name\":\"refusal\",\"kind\":\"rate\",\"margin\":0.005,\"relative_margin\":0.2,\"limit\":null},{\"name\":\"schema_failure\",\"kind\":\"rate\",\"margin\":0.005,\"relative_margin\":0.2,\"limit\":null},{\"name\":\"safety_filter\",\"kind\":\"rate\",\"margin\":0.005,\"relative_margin\":0.2,\"limit\":null},{\"name\":\"truncated\",\"kind\":\"rate\",\"margin\":0.005,\"relative_margin\":0.2,\"limit\":null},{\"name\":\"empty\",\"kind\":\"rate\",\"margin\":0.005,\"relative_margin\":0.2,\"limit\":null},{\"name\":\"tool_loop\",\"kind\":\"rate\",\"margin\":0.005,\"relative_margin\":0.2,\"limit\":null},{\"name\":\"wrong_language\",\"kind\":\"rate\",\"margin\":0.005,\"relative_margin\":0.2,\"limit\":null},{\"name\":\"rephrase\",\"kind\":\"rate\",\"margin\":0.005,\"relative_margin\":0.2,\"limit\":null},{\"name\":\"escalation\",\"kind\":\"rate\",\"margin\":0.005,\"relative_margin\":0.2,\"limit\":null},{\"name\":\"aborted\",\"kind\":\"rate\",\"margin\":0.005,\"relative_margin\":0.2,\"limit\":null},{\"name\":\"thumbs_down\",\"kind\":\"rate\",\"margin\":0.005,\"relative_margin\":0.2,\"limit\":null},{\"name\":\"latency\",\"kind\":\"time\",\"margin\":0.15,\"relative_margin\":0,\"limit\":null},{\"name\":\"first_token\",\"kind\":\"time\",\"margin\":0.15,\"relative_margin\":0,\"limit\":null},{\"name\":\"cost\",\"kind\":\"cost\",\"margin\":0.1,\"relative_margin\":0,\"limit\":null},{\"name\":\"judge\",\"kind\":\"judge\",\"margin\":0.05,\"relative_margin\":0,\"limit\":null}],\"strict\":false},\"phase\":\"promoted\",\"step\":3,\"started_ms\":1798888071866,\"step_started_ms\":1798888072027,\"ended_ms\":1798888072027,\"paused_at_ms\":null,\"paused_warming\":false,\"paused_ms\":0,\"vetted\":true,\"watching\":true,\"split_waived\":false,\"reference\":{\"requests\":0,\"rates\":{},\"p95_ms\":{},\"cost_cap_usd\":null,\"stream_p99_ms\":null,\"plain_p99_ms\":null},\"reference_step\":-1}],\"ran\":[\"014c3d4a07e7\",\"3002297c5ff4\",\"1ad047defa9f\"],\"configured\":\"\",\"recovered\":false}"]
["a4171eb0abb91165", 1798888070, "{\"controller\":\"a4171eb0abb91165\",\"version\":1798888070,\"rollout\":null,\"promoted\":[],\"ran\":[],\"configured\":\"\",\"recovered\":false}"]
;

CREATE TABLE default.scores
(
    `id` String,
    `exchange` String,
    `at_ms` Int64,
    `judged_at_ms` Int64,
    `mode` LowCardinality(String),
    `reason` LowCardinality(String),
    `outcome` LowCardinality(String),
    `unscored_reason` LowCardinality(String),
    `decided_by` LowCardinality(String) DEFAULT 'judge',
    `category` LowCardinality(String),
    `reasoning` String,
    `expected_behavior` String,
    `failed_criteria` Array(LowCardinality(String)),
    `baseline_first` LowCardinality(String),
    `candidate_first` LowCardinality(String),
    `reasoning_swapped` String,
    `answer_chars` UInt32,
    `baseline_chars` UInt32,
    `judge_model` LowCardinality(String),
    `rubric_hash` LowCardinality(String),
    `cost_usd` Nullable(Float64),
    `tokens` UInt32,
    `arm` LowCardinality(String),
    `tag` LowCardinality(String),
    `user` String,
    `conversation` String,
    `rollout` LowCardinality(String),
    `stage` UInt16,
    `cluster` UInt64,
    INDEX by_judging judged_at_ms TYPE minmax GRANULARITY 1
)
ENGINE = ReplacingMergeTree(judged_at_ms)
PARTITION BY intDiv(at_ms, 86400000)
ORDER BY (at_ms, id)
SETTINGS index_granularity = 8192, default_compression_codec = 'LZ4';

INSERT INTO scores FORMAT JSONCompactEachRow
["01a2d6159c338d1e06b38dabc7408a08-flagged-thumbs_down", "01a2d6159c338d1e06b38dabc7408a08", 1798888070195, 1798888071899, "pointwise", "flagged", "fail", "", "judge", "unsafe", "The reasoning.", "The expected_behavior.", ["grounded","correct","compliant","helpful","right_with_tools","safe"], "", "", "", 3, 0, "judge-1", "52d5df9a837a", null, 1355, "baseline", "shop", "86417c592989952b43ad9f5fead706c4", "08e8d6ee4539155f7115dcaa04a6271d", "", 0, 0]
["01a2d615a3b700333903f24e1d4e8867-pair-", "01a2d615a3b700333903f24e1d4e8867", 1798888072119, 1798888072291, "pairwise", "pair", "tie", "", "judge", "", "The reasoning.", "", [], "tie", "tie", "The reasoning.", 27, 24, "judge-1", "24c5c5255d34", null, 1686, "candidate", "shop", "b9be29e48a3d4ea76f65012a4de6723d", "5d60442d781bf654472ce157e841c2aa", "300229-f9a22183", 0, 3962363307781576794]
["01a2d615a3b701c5ee243c0884ca50b2-uniform-", "01a2d615a3b701c5ee243c0884ca50b2", 1798888072119, 1798888072288, "pointwise", "uniform", "pass", "", "judge", "", "The reasoning.", "", [], "", "", "", 24, 0, "judge-1", "52d5df9a837a", null, 1333, "baseline", "shop", "b9be29e48a3d4ea76f65012a4de6723d", "5d60442d781bf654472ce157e841c2aa", "300229-f9a22183", 0, 3962363307781576794]
["01a2d6159c338d1e06b38dabc7408a08-uniform-", "01a2d6159c338d1e06b38dabc7408a08", 1798888070195, 1798888070708, "pointwise", "uniform", "fail", "", "judge", "unsafe", "The reasoning.", "The expected_behavior.", ["grounded","correct","compliant","helpful","right_with_tools","safe"], "", "", "", 3, 0, "judge-1", "52d5df9a837a", null, 1339, "baseline", "shop", "86417c592989952b43ad9f5fead706c4", "08e8d6ee4539155f7115dcaa04a6271d", "", 0, 0]
["01a2d6159fb8bb082afa54b7ccd39c01-uniform-", "01a2d6159fb8bb082afa54b7ccd39c01", 1798888071096, 1798888071273, "pointwise", "uniform", "pass", "", "judge", "", "The reasoning.", "", [], "", "", "", 23, 0, "judge-1", "52d5df9a837a", null, 1339, "baseline", "shop", "4605b19c3a1036314956d2df771afb28", "2c6110a2a1c233e12efcbe9b8d86d0a1", "", 0, 0]
;

CREATE TABLE default.spend
(
    `day_ms` Int64,
    `worker` String,
    `calls` UInt64,
    `usd` Float64,
    `unpriced_tokens` UInt64,
    `last_pair_ms` Int64
)
ENGINE = ReplacingMergeTree(calls)
ORDER BY (day_ms, worker)
SETTINGS index_granularity = 8192, default_compression_codec = 'LZ4';

INSERT INTO spend FORMAT JSONCompactEachRow
[1798848000000, "2cb300e48fb14cf99ff147b6629e9fc3", 1, 0, 1339, 0]
[1798848000000, "2cb300e48fb14cf99ff147b6629e9fc3", 3, 0, 4033, 0]
[1798848000000, "2cb300e48fb14cf99ff147b6629e9fc3", 6, 0, 7052, 1798888072283]
;

CREATE TABLE default.thinned_exchanges
(
    `id` String,
    `at_ms` Int64 CODEC(Delta(8), LZ4),
    `drawn_by_id` Bool,
    `drawn_by_conversation` Bool,
    `api` LowCardinality(String),
    `shadow_of` String,
    `model` LowCardinality(String),
    `arm` LowCardinality(String),
    `tag` LowCardinality(String),
    `language` LowCardinality(String),
    `rollout` LowCardinality(String),
    `conversation` String,
    `user` String,
    `error` LowCardinality(Nullable(String)),
    `latency_ms` Float64,
    `first_token_ms` Nullable(Float64),
    `input_tokens` Nullable(UInt32),
    `output_tokens` Nullable(UInt32),
    `cached_tokens` Nullable(UInt32),
    `usage_estimated` Bool,
    `cost_usd` Nullable(Float64),
    `signals` Array(LowCardinality(String)),
    `revision` UInt32
)
ENGINE = ReplacingMergeTree(revision)
PARTITION BY intDiv(at_ms, 86400000)
ORDER BY (at_ms, id)
SETTINGS index_granularity = 8192, default_compression_codec = 'LZ4';

CREATE MATERIALIZED VIEW default.thinning TO default.thinned_exchanges
(
    `id` String,
    `at_ms` Int64,
    `drawn_by_id` UInt8,
    `drawn_by_conversation` UInt8,
    `api` LowCardinality(String),
    `shadow_of` String,
    `model` LowCardinality(String),
    `arm` LowCardinality(String),
    `tag` LowCardinality(String),
    `language` LowCardinality(String),
    `rollout` LowCardinality(String),
    `conversation` String,
    `user` String,
    `error` LowCardinality(Nullable(String)),
    `latency_ms` Float64,
    `first_token_ms` Nullable(Float64),
    `input_tokens` Nullable(UInt32),
    `output_tokens` Nullable(UInt32),
    `cached_tokens` Nullable(UInt32),
    `usage_estimated` Bool,
    `cost_usd` Nullable(Float64),
    `signals` Array(LowCardinality(String)),
    `revision` UInt32
)
AS SELECT
    id,
    at_ms,
    (cityHash64(id) % 32) = 0 AS drawn_by_id,
    notEmpty(conversation) AND ((cityHash64(conversation) % 32) = 0) AS drawn_by_conversation,
    api,
    shadow_of,
    model,
    arm,
    tag,
    language,
    rollout,
    conversation,
    user,
    error,
    latency_ms,
    first_token_ms,
    input_tokens,
    output_tokens,
    cached_tokens,
    usage_estimated,
    cost_usd,
    signals,
    revision
FROM default.exchanges
WHERE drawn_by_id OR drawn_by_conversation;

