-- How often the claim held, for each family of tasks. Families are never added up, and rows are in order of name.
-- The rate is over every episode that got a reply. An `unparsed` reply is contradicted if the task was to give
-- a certain form, and abstains if the study's `answer` found nothing in it.
-- An abstention, such as a cut reply, is not a wrong answer, so the upper end of the 95% Wilson interval counts it as right.
-- Tasks with the same prompt count once towards the interval's sample size.
WITH counted AS (
    SELECT
        model, condition, block, family,
        count(*) AS planned,
        count(*) FILTER (status IN ('PROVEN', 'CONTRADICTED')) AS scored,
        count(*) FILTER (status = 'ABSTAINED') AS abstained,
        count(*) FILTER (status = 'ROUTE_ERROR') AS errored,
        count(*) FILTER (status IS NULL) AS unrun,
        count(*) FILTER (NOT parsed) AS unparsed,
        count(*) FILTER (status = 'PROVEN') AS proven,
        count(DISTINCT prompt_digest) FILTER (status <> 'ROUTE_ERROR') AS prompts
    FROM episode_outcomes
    WHERE is_challenge
    GROUP BY ALL
)
SELECT
    * EXCLUDE (replied, prompts),
    round(proven / replied, 4) AS rate,
    wilson(proven / replied, prompts, -1) AS rate_low,
    wilson((proven + abstained) / replied, prompts, 1) AS rate_high
FROM (SELECT *, CASE WHEN scored > 0 THEN scored + abstained END AS replied FROM counted)
ORDER BY model, condition, block, family
