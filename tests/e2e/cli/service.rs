//! `daemon install`. No systemd runs here, so a script stands in for `systemctl`, and the real
//! `systemd-analyze` reads the unit.

use std::fs::read_to_string;

use super::shell::{assert_says, mode};
use super::up_session::{repository, user};
use crate::harness::{isolated, run};

const UNIT: &str = ".config/systemd/user/agenthub.service";
const ODD_FOLDER: &str = "100% \"my\" ${HOME}";

#[tokio::test]
async fn the_service_is_valid_holds_no_secret_and_can_be_removed() {
    let shell =
        user().await.with("ANTHROPIC_API_KEY", "sk-dummy").with("https_proxy", "http://a:secret@127.0.0.1:1");
    let shell = shell.with("EXTRA", "it's \"odd\"\n");
    repository(&shell, "shop").await;
    let original = "# Mine.\nurl = 'http://127.0.0.1:1'\ntoken = 'ahd_x'\n\
                    [agents.bot]\ndriver = 'command'\ncommand = ['bot']\nworkspace = '~/shop'\n";
    let config = shell.write(&format!("{ODD_FOLDER}/daemon.toml"), original);
    let with_config = async |line: &str| run(shell.command(line).arg("--config").arg(&config)).await;
    let (unit, read) =
        (shell.home().join(UNIT), |name: &str| read_to_string(shell.home().join(name)).unwrap());

    assert_says(&with_config("daemon install").await.failure(), &["`bot` was not found"]);
    shell.install("bot", "true");
    shell.install("systemctl", "echo 'Failed to connect to bus' >&2; exit 1");
    assert_says(&with_config("daemon install").await.failure(), &["no systemd runs", "Failed to connect"]);
    shell.install("systemctl", r#"echo "$*" >>"$HOME/calls""#);
    assert!(!with_config("daemon install --env KEY=hunter2").await.failure().contains("hunter2"));
    let printed = with_config("daemon install --print").await.success();
    assert!(!unit.exists() && read_to_string(&config).unwrap() == original);

    let installed = with_config("daemon install --env EXTRA").await;
    assert_says(&installed.stderr, &["https_proxy, ANTHROPIC_API_KEY, EXTRA"]);
    installed.success();
    assert_eq!(read(UNIT), printed);
    assert!(!printed.contains("sk-dummy") && !printed.contains("secret") && !printed.contains("ahd_"));
    assert_eq!(mode(&config), 0o600);
    assert_says(&read_to_string(&config).unwrap(), &[original, "[env]", "sk-dummy", "a:secret@"]);
    assert!(read("calls").ends_with("--user enable agenthub.service\n--user restart agenthub.service\n"));

    let verify = async |level: &str| {
        let mut analyze = isolated("systemd-analyze", shell.home());
        analyze.env("XDG_RUNTIME_DIR", shell.home()).env("SYSTEMD_LOG_LEVEL", level);
        run(analyze.args(["--user", "--generators=no", "--man=no", "verify"]).arg(&unit)).await
    };
    let verified = verify("info").await;
    assert!(!verified.stderr.contains("agenthub.service"), "{verified:?}");
    verified.success();
    // As systemd understood it. It has yet to turn `$$` into `$`.
    let path = format!("Environment: PATH={}/bin", shell.home().display());
    assert_says(&verify("debug").await.success(), &[&path, r#"/100% \"my\" \$\${HOME}/daemon.toml"#]);

    shell.run("daemon uninstall").await.success();
    assert!(!unit.exists() && read("calls").contains("--user disable --now agenthub.service"));
    assert_says(&shell.run("daemon uninstall").await.success(), &["No service"]);
}
