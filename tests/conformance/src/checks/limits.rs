//! Sizes: the largest is taken, and one byte more is refused.

use reqwest::Method;
use serde_json::{Value, json};

use crate::pattern::{Demand, with};
use crate::platform::Envelope;
use crate::scene::{Kind, Scene};
use crate::stop::{Checked, InCase};

super::requirements! {
    X1 body "A body holds 1 MiB, and no NUL",
    X2 owner_body "An owner's change holds 32 KiB",
    X3 keys "A thread key holds 512 bytes of any Unicode",
    X4 reply "A reply holds 256 KiB",
    X5 page "A page holds 1,000 items",
}

fn padded(body: &Value, bytes: usize) -> String {
    let body = body.to_string();
    " ".repeat(bytes - body.len()) + &body
}

async fn body(scene: &Scene<'_>) -> Checked {
    let platform = scene.platform(json!({})).await?;
    let send =
        async |bytes| Envelope::new(&platform.secret, padded(&scene.mention(), bytes))?.send(scene).await;
    send(1 << 20).await?.status(202)?;
    send((1 << 20) + 1).await?.problem(413, "too_large")?;
    platform.send(&scene.tell("a\0b")).await?.invalid("text")
}

async fn owner_body(scene: &Scene<'_>) -> Checked {
    let path = Kind::Agent.path(&scene.own_agent());
    let put = async |bytes| {
        let request = scene.owner.request(Method::PUT, &path).header("content-type", "application/json");
        scene.owner.send(request.body(padded(&json!({}), bytes))).await
    };
    put(32 << 10).await?.status(201)?;
    put((32 << 10) + 1).await?.problem(413, "too_large")
}

async fn keys(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let mut thread = scene.name("退款 /?#🙂");
    thread += &"a".repeat(512 - thread.len());
    let run = stage.offer(&with(scene.mention(), json!({"thread": thread}))).await?;
    stage.link.complete(&run, "Done.").await?;
    stage.platform.posted().await?.must_have(json!([{"thread": thread}]))?;
    let answer = stage.platform.send(&with(scene.mention(), json!({"thread": thread + "a"}))).await?;
    answer.invalid("thread").in_case("513 bytes")
}

async fn reply(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let (run, longest) = (stage.start_run().await?, "a".repeat(256 << 10));
    scene
        .act(&run, json!({"type": "reply", "text": format!("{longest}a")}))
        .await?
        .problem(413, "too_large")?;
    scene.reply(&run, &longest).await?;
    stage.platform.posted().await?.must_have(json!([{"text": longest}]))
}

async fn page(scene: &Scene<'_>) -> Checked {
    let path = format!("/v1/runs?thread={}", scene.thread);
    scene.owner.read(&format!("{path}&limit=1000")).await?;
    scene.owner.get(&format!("{path}&limit=1001")).await?.invalid("limit")
}
