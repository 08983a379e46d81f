//! The migration from format 1, in which a review was one record and a budget went by its description.
//! A record is migrated whenever it is read, and stored in the current format when it next changes.

use anyhow::Context as _;
use brake1_common::{usage::Money, versioned};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::tables::decode;
use crate::rules::review::LONG_FROM;

/// None if the record is of another format. All records but reviews and accounts have kept their shape.
pub fn migrated<T: DeserializeOwned>(
    key: &str,
    bytes: &[u8],
    migrate: fn(&Value) -> Value,
) -> Option<anyhow::Result<T>> {
    versioned::format_of(bytes).filter(|format| *format == 1)?;
    let read =
        |old| serde_json::from_value(migrate(&old)).ok().with_context(|| format!("the stored record {key} is damaged"));
    Some(decode(key, bytes).and_then(read))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The object with one of its lists migrated.
fn with_list(object: &Value, key: &str, migrate: impl Fn(&Value) -> Option<Value>) -> Value {
    let mut new = object.clone();
    new.get_mut(key).into_iter().for_each(|list| *list = items(&object[key]).map(&migrate).collect());
    new
}

pub fn account(old: &Value) -> Value {
    with_list(old, "told", budget_name)
}

/// Returns what is saved of the review, and then its history, in the order of its lists.
pub fn review(old: &Value) -> Value {
    let (unfunded, reply) = (&old["unfunded"], |reply: &Value| Some(with_list(reply, "refusals", refusal)));
    let for_budget = unfunded.get("waiting").map(|waiting| {
        let need = json!({ "least": waiting["need"], "most": waiting["need"] });
        json!({ "budget": { "need": need, "finishes_work": waiting["finishes_work"] } })
    });
    let with_findings = items(&old["rounds"]).filter(|round| round["outcome"] == "findings").count();
    let saved = json!({
        "id": old["id"], "subject": old["subject"], "opened_at": old["opened_at"], "inherits": old["inherits"],
        "position": old["position"], "is_closed": old["closed"], "standing": old["standing"],
        "escalations": { "open": open_escalations(old), "log": old["escalations"] },
        "planning": { "trial": old["trial"], "is_due": old["replan"], "terms_are_old": old["terms_are_old"] },
        "readiness": { "approved": old["approved"], "ci_since": old["ci_since"] },
        "passes": {
            "has_passed": old["has_passed"], "capped_from": old["capped_from"], "last": old["last_pass"],
            "is_merged": old["is_merged"], "escaped": old["escaped"],
        },
        "funding": {
            "wait": if unfunded == "for_reports" { json!("reports") } else { json!(for_budget) },
            "ceiling_from": old["ceiling_from"],
        },
        "length": { "merged_rounds": 0, "is_told": with_findings >= LONG_FROM, "granted_at": 0 },
        "recurrence_check": old["check"], "conversation": with_list(&old["conversation"], "replies", reply),
    });
    let findings = Vec::from_iter(items(&old["findings"]).map(finding));
    json!([saved, old["terms"], old["intent"], old["rounds"], old["jobs"], findings, old["moves"]])
}

fn finding(old: &Value) -> Value {
    let mut new = old.as_object().cloned().unwrap_or_default();
    new.extend(["is_checked", "is_shown"].map(|key| (key.to_owned(), old["checked"].clone())));
    new.into()
}

fn open_escalations(old: &Value) -> Vec<Value> {
    let is_open_repeat = |own: &&Value| !own["repeats"].is_null() && own["ruled"].is_null() && own["waived"] == false;
    let repeats: Vec<_> = items(&old["findings"]).filter(is_open_repeat).map(|finding| &finding["id"]).collect();
    let too_dear =
        |of: &Value| json!({ "round_too_dear": { "need": of["need"], "budget": budget_name(&of["budget"]) } });
    let causes = [
        (!repeats.is_empty()).then(|| json!({ "recurrence": repeats })),
        (old["fell_short"] == true).then(|| json!("round_fell_short")),
        (old["check"]["fell_short"] == true).then(|| json!("check_fell_short")),
        old["ci_overdue"]
            .get(1)
            .map(|checks| json!({ "ci_overdue": { "since": old["ci_overdue"][0], "checks": checks } })),
        old["unfunded"]
            .get("at_ceiling")
            .map(|ceiling| json!({ "review_ceiling": { "ceiling": ceiling, "estimate": 0 } })),
        old["unfunded"].get("too_dear").map(too_dear),
        old["held"].get(0).map(|_| json!({ "standing_rejections": old["held"] })),
    ];
    causes.into_iter().flatten().collect()
}

/// Reads "budget of $250.00 a day", which may end in " for acme/*".
fn budget_name(description: &Value) -> Option<Value> {
    let (usd, rest) = description.as_str()?.strip_prefix("budget of $")?.split_once(" a ")?;
    let (window, repos) = rest.split_once(" for ").map_or((rest, None), |(window, repos)| (window, Some(repos)));
    Some(json!({ "limit": Money::from_usd(usd.parse().ok()?), "window": window, "repos": repos }))
}

fn refusal(old: &Value) -> Option<Value> {
    let Some(what) = old["needs_human"].as_str() else {
        let moved = old.get("may_have_moved").map(|head| json!({ "head_may_have_moved": head }));
        return moved
            .or_else(|| Some(old.get("not_now").map_or_else(|| old.clone(), |why| json!({ "malformed": why }))));
    };
    let what = match (what.strip_prefix("a human has ruled on "), what.split_once(" repeats ")) {
        (Some(rest), _) => json!({ "change_humans_ruling": rest.split_once(',')?.0 }),
        (_, Some((id, _))) => json!({ "rule_on_repeat": id }),
        _ => json!({ "move": what.trim_matches('`') }),
    };
    Some(json!({ "needs_human": what }))
}
