//! Borrowing the instance's one list of rules, and keeping its real rules from seeing the suite's triggers.

use serde_json::{Value, json};

use crate::http::{Answer, Client};
use crate::pattern::{Demand, with};
use crate::platform::Platform;
use crate::scene::Scene;
use crate::stop::{Checked, skip_unless};

const PATH: &str = "/v1/rules";

impl Scene<'_> {
    pub fn rule(&self, label: &str, from: &Platform, fields: Value) -> Value {
        with(json!({"name": self.name(label), "from": [from.name]}), fields)
    }

    /// Saves `rules` before the instance's own, with one after them that takes all other triggers of `source`.
    pub async fn try_rules(&self, source: &Platform<'_>, mut rules: Vec<Value>) -> Checked<Answer> {
        self.held_rules.get_or_init(|| self.rules_turn.clone().lock_owned()).await;
        let (_, theirs) = self.saved_rules(&self.owner).await?;
        skip_unless(
            theirs.is_empty() || self.may_change_rules,
            "the instance has rules of its own, and `--change-rules` was not given",
        )?;
        rules.push(self.rule("rest", source, json!({"actions": [{"type": "archive"}]})));
        rules.extend(theirs);
        self.owner.put(PATH, json!({"rules": rules})).await
    }

    pub async fn set_rules(&self, source: &Platform<'_>, rules: Vec<Value>) -> Checked {
        self.try_rules(source, rules).await?.status(200).map(drop)
    }

    /// Makes it safe for `source` to send triggers, if need be by changing the rules.
    pub async fn shield(&self, source: &Platform<'_>) -> Checked {
        let (_, theirs) = self.saved_rules(&self.owner).await?;
        let takes_all = |rule: &Value| rule["from"].as_array().is_none_or(|from| from.contains(&json!("*")));
        if theirs.iter().any(takes_all) { self.set_rules(source, Vec::new()).await } else { Ok(()) }
    }

    /// Reads the rules afresh, so that a change that the owner made meanwhile stays.
    pub async fn remove_rules(&self, owner: &Client) -> Checked {
        if self.held_rules.initialized() {
            let (ours, theirs) = self.saved_rules(owner).await?;
            if !ours.is_empty() {
                owner.put(PATH, json!({"rules": theirs})).await?.status(200)?;
                self.deny_approvals(owner).await?;
            }
        }
        Ok(())
    }

    /// They would outlive their rule, and wait for the owner.
    async fn deny_approvals(&self, owner: &Client) -> Checked {
        for approval in self.open_approvals(owner).await? {
            owner.order(&format!("/v1/approvals/{}/deny", approval.text("code")?)).await?.status(204)?;
        }
        Ok(())
    }

    /// Those of this scene's rules.
    pub async fn open_approvals(&self, owner: &Client) -> Checked<Vec<Value>> {
        let mut approvals = owner.list("/v1/approvals?limit=1000", json!({})).await?;
        approvals.retain(|approval| self.is_own_name(&approval["rule"]));
        Ok(approvals)
    }

    /// This scene's, and all others.
    async fn saved_rules(&self, owner: &Client) -> Checked<(Vec<Value>, Vec<Value>)> {
        let saved = owner.read(PATH).await?;
        Ok(saved.list("rules")?.iter().cloned().partition(|rule| self.is_own_name(&rule["name"])))
    }
}
