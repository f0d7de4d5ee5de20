//! The text of a systemd unit and of a launchd agent. Neither holds a secret: the daemon gets those
//! from its config.

use anyhow::{Result, ensure};

use crate::machine::run::NEEDS_THE_OWNER;

pub const LABEL: &str = "agenthub.daemon";
const RESTART_SECS: u32 = 10;
/// For stopping the agents and committing their work.
const STOP_SECS: u32 = 90;

pub struct Definition {
    pub program: String,
    pub config: String,
    pub variables: Vec<(&'static str, String)>,
}

impl Definition {
    pub fn unit(&self) -> Result<String> {
        self.ensure_plain()?;
        ensure!(
            !self.program.contains(['"', '\'', '\\']),
            "systemd runs no program whose path has a quote or a backslash. Move {} elsewhere",
            self.program
        );
        // `$` means something only in an argument.
        let (program, config) = (quoted(&self.program), quoted(&self.config.replace('$', "$$")));
        let variable =
            |(name, value): &(_, String)| format!("Environment={}\n", quoted(&format!("{name}={value}")));
        let variables: String = self.variables.iter().map(variable).collect();
        Ok(format!(
            "\
# Written by `agenthub daemon install`. Change it with `systemctl --user edit agenthub`.
[Unit]
Description=AgentHub daemon

[Service]
Type=exec
ExecStart={program} daemon --config {config}
{variables}Restart=on-failure
RestartSec={RESTART_SECS}
# The hub refused the token.
RestartPreventExitStatus={NEEDS_THE_OWNER}
# The daemon stops its agents itself, and commits their work.
KillMode=mixed
TimeoutStopSec={STOP_SECS}
# An agent that runs out of memory fails only its own run.
OOMPolicy=continue

[Install]
WantedBy=default.target
"
        ))
    }

    pub fn property_list(&self) -> Result<String> {
        self.ensure_plain()?;
        let variables: plist::Dictionary = self.variables.iter().cloned().collect();
        let arguments = [&self.program, "daemon", "--launchd", "--config", &self.config];
        let agent = plist::Dictionary::from_iter::<[(_, plist::Value); 7]>([
            ("Label", LABEL.into()),
            ("ProgramArguments", arguments.map(plist::Value::from).to_vec().into()),
            ("EnvironmentVariables", variables.into()),
            ("RunAtLoad", true.into()),
            ("KeepAlive", plist::Dictionary::from_iter([("SuccessfulExit", false)]).into()),
            ("ThrottleInterval", RESTART_SECS.into()),
            ("ExitTimeOut", STOP_SECS.into()),
        ]);
        let mut xml = Vec::new();
        plist::Value::from(agent).to_writer_xml(&mut xml)?;
        Ok(String::from_utf8(xml)? + "\n")
    }

    fn ensure_plain(&self) -> Result<()> {
        for text in self.variables.iter().map(|(_, value)| value).chain([&self.program, &self.config]) {
            ensure!(
                !text.contains(char::is_control),
                "a service cannot hold the control character in {text:?}"
            );
        }
        Ok(())
    }
}

/// One word of a unit file, in which `%` starts a specifier.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ODD: &str = r#"/a b/$HOME %h "é" <&> \n"#;

    fn odd() -> Definition {
        Definition {
            program: "/a b/$x%/agenthub".into(),
            config: ODD.into(),
            variables: vec![("PATH", ODD.into())],
        }
    }

    #[test]
    fn a_unit_keeps_odd_paths_as_text() {
        let unit = odd().unit().unwrap();
        let command = r#"ExecStart="/a b/$x%%/agenthub" daemon --config "/a b/$$HOME %%h \"é\" <&> \\n""#;
        for line in [command, r#"Environment="PATH=/a b/$HOME %%h \"é\" <&> \\n""#] {
            assert!(unit.lines().any(|it| it == line), "{unit}");
        }
        assert!(Definition { config: "/a\nExecStartPre=x".into(), ..odd() }.unit().is_err());
        assert!(Definition { program: "/it's/agenthub".into(), ..odd() }.unit().is_err());
    }

    #[test]
    fn a_property_list_keeps_odd_paths_as_text_and_restarts_only_on_failure() {
        let agent: serde_json::Value = plist::from_bytes(odd().property_list().unwrap().as_bytes()).unwrap();
        assert_eq!(agent["ProgramArguments"][4], ODD);
        assert_eq!(agent["EnvironmentVariables"]["PATH"], ODD);
        assert_eq!(agent["KeepAlive"]["SuccessfulExit"], false);
    }
}
