-- Stands in for `determinism_episodes` where a plan has none, so that `accuracy` need not read the files for them.
CREATE VIEW IF NOT EXISTS determinism_episodes AS
SELECT
    NULL::VARCHAR AS model, NULL::VARCHAR AS condition, NULL::VARCHAR AS block, NULL::VARCHAR AS contrast,
    NULL::VARCHAR AS contrast_kind, NULL::VARCHAR AS family, NULL::VARCHAR AS prompt_digest, NULL::VARCHAR AS status,
    NULL::VARCHAR AS expected_answer, NULL::STRUCT(answers VARCHAR[])[] AS arms, false AS whole, false AS has_expected
WHERE false
