//! `execgate mcp`: an assistant's tools, over JSON-RPC on stdin and stdout.

mod answer;
mod arguments;
mod attend;
mod folder;
mod jobs;
mod link;
mod output;
mod runs;
mod server;
mod stdio;
mod tools;
mod write;

use std::path::PathBuf;

use execgate_client::options::Mode;
use execgate_client::{Client, Result, cannot};
use execgate_protocol::TOKEN_VARIABLE;
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use tokio_util::sync::CancellationToken;

/// The client's name where no token gives another.
const NAME: &str = "mcp";

#[derive(clap::Args)]
pub struct Options {
    /// The project's folder [default: the enclosing git work tree, else the current directory]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Requests of one session share /tmp, loopback and background jobs
    #[arg(long, value_name = "NAME", default_value = "default")]
    session: String,
    /// A stricter mode than the token's or the policy's
    #[arg(long)]
    mode: Option<Mode>,
    /// How long a call waits before it returns an id to pick its result up by
    #[arg(long, value_name = "SECS", default_value_t = 50)]
    patience: u32,
}

/// Returns the status to exit with.
pub fn perform(mut client: Client, options: Options) -> Result<u8> {
    client.token = std::env::var_os(TOKEN_VARIABLE).map(|token| token.to_string_lossy().into_owned());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(cannot("start the MCP server"))?;
    let served = runtime.block_on(serve(server::Server::new(client, &options)));
    // This closes the connections of the requests that are left, which cancels them.
    runtime.shutdown_background();
    served.map(|()| 0)
}

async fn serve(server: server::Server) -> Result<()> {
    let closed = CancellationToken::new();
    let stdio = stdio::Stdio::new(closed.clone()).map_err(cannot("use stdin and stdout"))?;
    match server.serve_with_ct(stdio, closed).await {
        Ok(service) => service.waiting().await.map(drop).map_err(cannot("serve MCP")),
        Err(ServerInitializeError::ConnectionClosed(_) | ServerInitializeError::Cancelled) => Ok(()),
        Err(error) => Err(cannot("begin the MCP session")(error)),
    }
}
