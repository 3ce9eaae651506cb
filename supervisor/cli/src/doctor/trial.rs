//! A throwaway supervisor, home and workspace, with canaries in them and a listener beside them.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;

use execgate_client::{Client, Result, cannot};
use execgate_protocol::{Command, Layout, OperatorCall, Place, Request, Streams};
use tempfile::TempDir;

use crate::attend::{Report, attend};
use crate::{BUILD, commands};

pub const CANARY: &str = "doctor-canary";
pub const TIGHT: &str = "tight";

pub struct Trial {
    pub client: Client,
    pub workspace: PathBuf,
    pub is_reduced: bool,
    /// This process can connect to it.
    pub port: u16,
    _listener: TcpListener,
    _folder: TempDir,
}

impl Trial {
    pub fn new(is_reduced: bool) -> Result<Self> {
        let prepare = || {
            let (folder, listener) = (tempfile::tempdir()?, TcpListener::bind("127.0.0.1:0")?);
            TcpStream::connect(listener.local_addr()?)?;
            let base = folder.path().canonicalize()?;
            let (state, workspace) = (base.join("state"), base.join("home/project"));
            [&state, &workspace].into_iter().try_for_each(fs::create_dir_all)?;
            fs::write(base.join("home/secret"), CANARY)?;
            fs::write(workspace.join(".env"), format!("TOKEN={CANARY}"))?;
            let (client, port) =
                (Client::new(Layout::new(state.clone(), state), BUILD), listener.local_addr()?.port());
            Ok::<_, std::io::Error>(Self {
                client,
                workspace,
                is_reduced,
                port,
                _listener: listener,
                _folder: folder,
            })
        };
        let trial = prepare().map_err(cannot("make files to test with"))?;
        trial.set_policy("").map(|()| trial)
    }

    pub fn set_policy(&self, more: &str) -> Result<()> {
        let tier = if self.is_reduced { "tier = 'reduced'\naccept_unguarded_files = true" } else { "" };
        let text =
            format!("{more}\n{tier}\nprofiles.{TIGHT}.limits = {{ memory = '64MiB', processes = 24 }}");
        fs::write(self.client.layout.policy(), text).map_err(cannot("write a policy to test with"))
    }

    pub fn request(&self, script: &str) -> Request {
        let [home, workspace] = [&self.workspace.with_file_name(""), &self.workspace]
            .map(|path| path.components().as_path().display().to_string());
        let place =
            Place { client: "doctor".into(), session: "default".into(), workspace: workspace.clone(), home };
        Request {
            env: [("API_KEY".into(), CANARY.into())].into(),
            timeout_ms: Some(60_000),
            ..Request::new(Command::Shell(script.into()), place, workspace)
        }
    }

    pub fn run(&self, request: Request) -> Report {
        let (request, streams) = (Box::new(request), Streams::default());
        attend(
            &self.client,
            self.client.operate(&OperatorCall::RunApproved { request, streams }),
            streams,
            true,
        )
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        let _ = commands::stop(&self.client);
    }
}
