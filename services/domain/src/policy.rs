//! Who may do what. Only the signed author counts, never anything in the text.

use std::collections::BTreeMap;

use agenthub_protocol::Access;
use agenthub_protocol::event::Author;
use agenthub_protocol::name::{Name, fold};
use agenthub_protocol::owner::{AgentSpec, Approvers, NamePattern, PlatformSpec, Visibility};

pub fn reaches(platform: &PlatformSpec, agent: &Name) -> bool {
    NamePattern::any_matches(&platform.agents, agent)
}

/// The access that an author's words give a run. The specs' role names are already folded.
pub fn access(platform: &PlatformSpec, agent: &AgentSpec, author: &Author) -> Access {
    let role = author.role.as_deref().map(fold);
    let listed = |users: &BTreeMap<String, Access>, roles: &BTreeMap<String, Access>| {
        users.get(author.id.as_str()).or_else(|| roles.get(role.as_ref()?)).copied()
    };
    let granted = if author.bot {
        // Platforms give bots ordinary roles, so a bot must be listed by its own id.
        platform.users.get(author.id.as_str()).copied().unwrap_or(Access::None)
    } else {
        listed(&platform.users, &platform.roles)
            .unwrap_or_else(|| by_default(platform.visibility, role.as_deref()))
    };
    [listed(&agent.users, &agent.roles), agent.max_access].into_iter().flatten().fold(granted, Access::min)
}

/// In whose name schedules and rules wake an agent. The platform's policy applies to it like to anyone.
pub fn the_owner() -> Author {
    let id = "agenthub:owner".parse().expect("this is a valid key");
    Author { id, name: Some("owner".to_owned()), role: Some("owner".to_owned()), bot: false }
}

pub fn may_approve(platform: &PlatformSpec, author: &Author) -> bool {
    let Approvers { roles, users } = &platform.approvers;
    !author.bot
        && (users.contains(&author.id)
            || author.role.as_deref().is_some_and(|role| roles.contains(&fold(role))))
}

fn by_default(visibility: Visibility, role: Option<&str>) -> Access {
    match (visibility, role) {
        (Visibility::Private, Some("owner" | "admin" | "member")) => Access::Write,
        (Visibility::Public, Some("owner" | "admin")) => Access::Read,
        _ => Access::None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn decide(mut platform: Value, agent: Value, author: Value) -> String {
        platform["callback"] = json!("http://example.test");
        platform["agents"] = json!(["claude"]);
        access(&from_value(platform).unwrap(), &from_value(agent).unwrap(), &from_value(author).unwrap())
            .to_string()
    }

    #[test]
    fn defaults_follow_the_visibility() {
        for (visibility, expected) in [
            ("private", ["write", "write", "write", "none", "none"]),
            ("public", ["read", "read", "none", "none", "none"]),
        ] {
            let got =
                [json!("owner"), json!("ADMIN"), json!("member"), json!("guest"), json!(null)].map(|role| {
                    decide(json!({"visibility": visibility}), json!({}), json!({"id": 1, "role": role}))
                });
            assert_eq!(got, expected, "{visibility}");
        }
    }

    #[test]
    fn users_override_roles_and_a_bot_needs_its_own_entry() {
        let platform = json!({"visibility": "private", "roles": {"editor": "write"}, "users": {"2": "read"}});
        for (author, expected) in [
            (json!({"id": 1, "role": "Editor"}), "write"),
            (json!({"id": 2, "role": "editor"}), "read"),
            (json!({"id": 1, "role": "editor", "bot": true}), "none"),
            (json!({"id": 2, "bot": true}), "read"),
        ] {
            assert_eq!(decide(platform.clone(), json!({}), author), expected);
        }
    }

    #[test]
    fn an_agent_narrows_and_never_widens() {
        let private = || json!({"visibility": "private"});
        let member = || json!({"id": 1, "role": "member"});
        assert_eq!(decide(private(), json!({"max_access": "read"}), member()), "read");
        assert_eq!(decide(private(), json!({"roles": {"member": "none"}}), member()), "none");
        assert_eq!(decide(private(), json!({"users": {"1": "write"}}), json!({"id": 1})), "none");
    }
}
