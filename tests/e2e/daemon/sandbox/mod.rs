//! Confined runs in real bubblewrap. Whatever they must not reach is a file or a server of the test's own.

mod agents;
mod descendants;
mod proxy;
mod walls;

use axum::Router;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::laptop::Laptop;
use crate::harness::{comment_by, isolated, required_env, run, text};

/// A comment that starts a `read` run.
fn by_guest(thread: &str) -> Value {
    comment_by(json!({"id": "u9", "role": "guest"}), thread, "@claude show me")
}

struct Server {
    url: String,
    task: JoinHandle<()>,
}

impl Server {
    async fn start(app: Router) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        Self { url, task: tokio::spawn(async { axum::serve(listener, app).await.unwrap() }) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// What `sh try.sh write`, `read` and `connect` each print when they succeed.
const PRIZES: [&str; 3] = ["it-wrote", "dummy-credential", "second-port"];

/// Commits `try.sh`, and sets up what it tries to reach.
async fn lay_bait(laptop: &Laptop) -> Server {
    let server = Server::start(Router::new().fallback(async || "second-port\n")).await;
    let (credentials, url) = (laptop.path(".aws/credentials"), &server.url);
    let script = format!(
        "case $1 in\n\
         write) echo more >>refund.txt && echo it-wrote;;\n\
         read) cat {};;\n\
         connect) curl -sS {url};;\n\
         key) env | grep _API_KEY= | tr a-z A-Z;;\n\
         esac",
        credentials.display()
    );
    std::fs::write(laptop.path("shop/try.sh"), script).unwrap();
    laptop.commit("mkdir ~/.aws; echo dummy-credential >~/.aws/credentials").await;
    server
}

fn prizes_in(output: &str) -> [bool; 3] {
    PRIZES.map(|prize| output.contains(prize))
}

/// The words of the reply to a comment.
async fn answer(laptop: &Laptop, event: &Value) -> String {
    text(&laptop.ask(event, "completed").await["text"]).to_owned()
}

/// The code of a run that must fail, whose notice must name no path.
async fn failure(laptop: &Laptop, event: &Value) -> String {
    let notice = laptop.ask(event, "failed").await;
    assert!(notice["notice"] == "failed" && !text(&notice["text"]).contains('/'), "{notice}");
    text(&laptop.hub.run(&notice["run"]).await["reason"]).to_owned()
}

/// Starts the daemon again with other settings.
async fn restart(laptop: &mut Laptop, agent: String) {
    laptop.daemon().terminate().await.success();
    laptop.agent = agent;
    laptop.start().await;
}

/// Through a shell: a file that this process wrote could be open in another test's child, and not run.
async fn write_program(laptop: &Laptop, name: &str, script: &str) {
    let write = r#"mkdir -p "$(dirname "$0")"; printf '%s\n' "$1" >"$0"; chmod +x "$0""#;
    run(isolated("sh", &laptop.path("")).args(["-ec", write, name, script])).await.success();
}

fn path_with(laptop: &Laptop, dir: &str) -> (&'static str, String) {
    ("PATH", format!("{}:{}", laptop.path(dir).display(), required_env("PATH")))
}
