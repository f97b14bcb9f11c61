-- The effect above the noise floor: the share of pairs that differ between arms, less the mean share within arms.
-- The unit is the prompt, and episodes with the same text are averaged first. The interval is 95%: see effect_bound.
-- A cause is named only if the whole interval is above zero, and from 3 prompts or more: replies that vary at random
-- between two outputs would seem to follow the cause on one prompt in eight.
-- An arm that was sent only once may differ just because of its place in the order, which the reading then says.
-- Noise is a difference within the first arm that has a pair.
-- Shares are summed as decimals, so that the result does not depend on the order of the rows.
WITH shares AS (
    SELECT
        model, condition, block, contrast, contrast_kind, prompt_digest, status, whole, scored, diverged, cause,
        list_contains(compares, 'cold/uncached') AS uncached,
        [c.differing / c.pairs FOR c IN comparisons IF c.cause = cause][1] AS between_arms,
        [c.differing / c.pairs FOR c IN comparisons IF c.cause IS NULL] AS controls
    FROM determinism_episodes, unnest(CASE
        WHEN contrast_kind = 'boot' THEN ['boot', 'first request']
        WHEN list_has_any(compares, ['cold/warm', 'cold/uncached', 'alone/batched']) THEN [contrast_kind]
    END) AS causes (cause)
),
by_prompt AS (
    SELECT
        model, condition, block, contrast, cause, uncached, prompt_digest,
        count(*) AS planned,
        count(*) FILTER (counts) AS scored,
        count(*) FILTER (whole AND NOT counts) AS abstained,
        count(*) FILTER (NOT whole) AS errored,
        count(*) FILTER (status IS NULL) AS unrun,
        (avg(between_arms::DECIMAL(18, 12)) FILTER (counts))::DECIMAL(18, 12) AS between_share,
        (avg(list_avg(controls)::DECIMAL(18, 12)) FILTER (counts))::DECIMAL(18, 12) AS within_share,
        bool_or(controls[1] > 0) FILTER (counts) AS noisy,
        bool_or(contrast_kind = 'cache' AND len(controls) < 2) FILTER (counts) AS unrepeated,
        bool_or(diverged AND NOT counts) AS forked_unscored
    FROM (SELECT *, scored AND between_arms IS NOT NULL AND len(controls) > 0 AS counts FROM shares)
    GROUP BY ALL
),
totals AS (
    SELECT
        model, condition, block, contrast, cause, uncached,
        sum(COLUMNS('^(planned|scored|abstained|errored|unrun)$'))::BIGINT,
        count(between_share) AS prompts,
        avg(between_share) AS between_arms,
        avg(within_share) AS within_arms,
        avg(greatest(between_share - within_share, 0)) FILTER (between_share IS NOT NULL) AS up,
        avg(greatest(within_share - between_share, 0)) FILTER (between_share IS NOT NULL) AS down,
        bool_or(COLUMNS('^(noisy|unrepeated|forked_unscored)$'))
    FROM by_prompt
    GROUP BY model, condition, block, contrast, cause, uncached
),
bounded AS (
    SELECT *, effect_bound(up, down, prompts, -1) AS effect_low, effect_bound(up, down, prompts, 1) AS effect_high
    FROM totals
)
SELECT
    model, condition, block, contrast, cause, planned, scored, abstained, errored, unrun,
    round(between_arms, 4) AS between_arms,
    round(within_arms, 4) AS within_arms,
    round(up - down, 4) + 0 AS effect, effect_low, effect_high,
    CASE
        WHEN scored = 0 THEN 'no evidence'
        WHEN effect_low > 0 AND prompts >= 3 AND NOT uncached THEN cause || CASE WHEN unrepeated THEN ' or order' WHEN noisy THEN ' and noise' ELSE '' END
        WHEN noisy THEN 'noise'
        WHEN bounded.between_arms = 0 AND forked_unscored IS NOT TRUE THEN 'none seen'
        ELSE 'inconclusive'
    END AS reading
FROM bounded
ORDER BY model, condition, block, contrast, cause
