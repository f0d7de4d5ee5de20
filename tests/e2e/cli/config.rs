//! Config files and variables, and the commands that need no hub.

use super::shell::{Shell, assert_says};
use crate::harness::{Port, Process, isolated, run};

const SERVE: &str = "serve --config hub.toml --listen 127.0.0.1:0";
const SECRET: &str = "hunter2";

#[tokio::test]
async fn flags_beat_variables_which_beat_the_file() {
    let [in_file, in_variable, in_flag] = [(); 3].map(|()| Port::reserve());
    let shell = Shell::new().with("AGENTHUB_PORT", "tcp://kubernetes").with("AGENTHUB__DAEMON__SLOTS", "2");
    // As Notepad saves it.
    let file = format!("\u{feff}[server]\r\nlisten = '{}'\r\ndata = 'kept'\r\n", in_file.address());
    shell.write("etc/hub.toml", file);
    let mut command = shell.command("serve --config etc/hub.toml");
    let assert_listens_on = async |command: &mut _, port: &Port| {
        let mut hub = Process::spawn(command);
        hub.line_with("The owner token is in").await;
        let stdout = hub.terminate().await.success();
        assert!(
            stdout.starts_with(&format!("AgentHub is listening on http://{}\n", port.address())),
            "{stdout}"
        );
    };

    assert_listens_on(&mut command, &in_file).await;
    assert!(shell.home().join("etc/kept/owner-token").exists(), "a path is relative to its file");
    command.env("AGENTHUB__SERVER__LISTEN", in_variable.address().to_string());
    assert_listens_on(&mut command, &in_variable).await;
    command.args(["--listen", &in_flag.address().to_string(), "--data", "flagged"]);
    assert_listens_on(&mut command, &in_flag).await;
    assert!(shell.home().join("flagged/owner-token").exists(), "a flag's path is relative to the shell");
}

#[tokio::test]
async fn a_bad_file_is_refused_by_key_or_line_without_its_values() {
    let shell = Shell::new();
    assert_says(&shell.run(SERVE).await.failure(), &["no file hub.toml"]);
    for (contents, cause) in [
        ("[server]\nlsten = 'hunter2'", "unknown key `server.lsten`"),
        ("[sever]\nlisten = 'hunter2'", "unknown key `sever`"),
        ("[server]\nlisten = 'hunter2'", "`server.listen`"),
        ("[courier]\ntimeout_secs = 'hunter2'", "`courier.timeout_secs` must be"),
        ("database = 'postgres://me:hunter2@db'", "`database` must be a table"),
        ("[database]\nmaster_key = hunter2", "line 2"),
        ("[database]\nmaster_key =\u{a0}'hunter2'", "U+00A0"),
        ("[database]\rmaster_key = 'hunter2'", "not CR"),
    ] {
        shell.write("hub.toml", contents);
        let error = shell.run(SERVE).await.failure();
        assert_says(&error, &["hub.toml", cause]);
        assert!(!error.contains(SECRET), "{error}");
    }
}

#[tokio::test]
async fn a_bad_variable_is_named() {
    let shell = Shell::new();
    shell.write("hub.toml", "[server]\ndata = 'data'");
    for variable in ["AGENTHUB__SERVER__LSTEN", "AGENTHUB__SEVER__LISTEN", "AGENTHUB__COURIER__TIMEOUT_SECS"]
    {
        let error = run(shell.command(SERVE).env(variable, SECRET)).await.failure();
        assert_says(&error, &[variable]);
        assert!(!error.contains(SECRET) && !error.contains("hub.toml"), "{error}");
    }
}

#[tokio::test]
async fn the_daemon_reads_its_own_variables_and_not_the_hubs() {
    let shell = Shell::new().with("AGENTHUB__SERVER__LISTEN", "ignored");
    let port = Port::reserve();
    shell.write("daemon.toml", format!("url = 'http://{}'", port.address()));
    let mut daemon = shell.command("daemon --config daemon.toml");
    assert_says(&run(&mut daemon).await.failure(), &["daemon.toml", "`token` is missing"]);
    daemon.env("AGENTHUB__DAEMON__TOKEN", "ahd_x");
    assert_says(&run(&mut daemon).await.failure(), &["daemon.toml", "`agents` is missing"]);
    daemon.env("AGENTHUB__DAEMON__SLOT", "2");
    assert_says(&run(&mut daemon).await.failure(), &["AGENTHUB__DAEMON__SLOT", "unknown key `slot`"]);
}

#[tokio::test]
async fn completions_offer_verbs_and_values() {
    let shell = Shell::new();
    for name in ["zsh", "fish"] {
        assert_says(
            &shell.run(&format!("completions {name}")).await.success(),
            &["deliveries", "visibility"],
        );
    }
    shell.write("agenthub.bash", shell.run("completions bash").await.success());
    let complete = "source agenthub.bash; COMP_WORDS=(agenthub runs --state ca); COMP_CWORD=3; \
                    _agenthub agenthub ca --state; echo ${COMPREPLY[*]}";
    assert_eq!(run(isolated("bash", shell.home()).args(["-c", complete])).await.success(), "cancelled\n");
}

#[test]
fn a_closed_pipe_is_not_an_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let shell = Shell::new();
    let output = shell.command("completions bash").stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
