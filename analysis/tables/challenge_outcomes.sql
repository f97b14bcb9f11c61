-- What became of each planned challenge episode, and why those without a verdict have none.
-- The unit is the episode. These are counts, not estimates, so they have no interval.
SELECT
    model, condition, block, coalesce(status, 'unrun') AS status, reason,
    count(*) AS episodes,
    (sum(count(*)) OVER (PARTITION BY model, condition, block))::BIGINT AS planned
FROM episode_outcomes
WHERE is_challenge
GROUP BY model, condition, block, status, reason
ORDER BY ALL
