//! The control role: the owner API. It reads from the store, and makes every change through the hub.

mod agents;
mod daemons;
mod deliveries;
mod instance;
mod owner;
mod paging;
mod platforms;
mod runs;

use agenthub_rpc::Channel;
use agenthub_rpc::control_client::ControlClient;
use agenthub_store::Store;
use utoipa_axum::router::OpenApiRouter;

#[derive(Clone)]
struct Control {
    store: Store,
    hub: ControlClient<Channel>,
}

type Routes = OpenApiRouter<Control>;
type Reply = Result<axum::response::Response, agenthub_web::Refusal>;

pub fn router(store: Store, hub: Channel) -> OpenApiRouter {
    [
        platforms::routes(),
        daemons::routes(),
        agents::routes(),
        runs::routes(),
        deliveries::routes(),
        instance::routes(),
    ]
    .into_iter()
    .fold(Routes::new(), Routes::merge)
    .with_state(Control { store, hub: ControlClient::new(hub) })
}
