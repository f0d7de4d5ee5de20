//! Finds the hub that an owner's command is for, and its token.
//!
//! A URL and a token always come from the same source, so no hub is ever sent another's token.

use std::fmt;
use std::path::PathBuf;

use agenthub_protocol::credential::{Token, TokenKind};
use agenthub_protocol::problem::Code;
use agenthub_sdk::{Error, Hub, Owner};
use anyhow::{Context, Result, anyhow, bail, ensure};
use etcetera::BaseStrategy;
use serde::{Deserialize, Serialize};

use crate::environment::{OWNER_TOKEN, RUN_TOKEN, URL, variable};
use crate::{config, files, serve, up};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credentials {
    pub url: String,
    pub token: Token,
}

impl Credentials {
    pub fn client(&self) -> Result<Owner> {
        let token = self.token.expose();
        ensure!(
            self.token.is(TokenKind::Owner) && token.bytes().all(|byte| byte.is_ascii_graphic()),
            "that is not an owner token, which is one word that starts with `{}`",
            TokenKind::Owner.prefix()
        );
        Ok(Owner::new(Hub::new(&self.url)?, self.token.clone()))
    }
}

/// A place on this machine that keeps an owner token.
#[derive(Clone)]
pub enum Keeper {
    Login(PathBuf),
    DataFolder(PathBuf),
}

impl Keeper {
    /// Every keeper that may exist, in order of preference.
    pub fn all() -> Result<Vec<Self>> {
        let mut keepers = vec![Self::Login(login_file()?)];
        keepers.extend(up::hub_folder_here().map(Self::DataFolder));
        keepers.push(Self::DataFolder(serve::default_data_dir()?));
        Ok(keepers)
    }

    pub fn read(&self) -> Result<Option<Credentials>> {
        match self {
            Self::Login(file) => file.exists().then(|| config::read(file)).transpose(),
            Self::DataFolder(folder) => {
                let url = files::read_if_present(&folder.join(serve::URL_FILE))?;
                let token = files::read_if_present(&folder.join(serve::OWNER_TOKEN_FILE))?;
                let pair = url.zip(token);
                Ok(pair.map(|(url, token)| Credentials { url: url.trim().into(), token: Token::new(&token) }))
            }
        }
    }

    /// Credentials that are safe to use now. A stopped hub's port may be another program's by now.
    fn read_usable(&self) -> Result<Option<Credentials>> {
        match self {
            Self::DataFolder(folder) if !serve::is_running(folder) => Ok(None),
            _ => self.read(),
        }
    }

    pub fn write(&self, credentials: &Credentials) -> Result<()> {
        match self {
            Self::Login(file) => {
                files::create_private_dir(file.parent().context("the login file has no folder")?)?;
                files::write_private(file, &toml::to_string(credentials)?)
            }
            Self::DataFolder(folder) => serve::save_owner_token(folder, &credentials.token),
        }
    }
}

impl fmt::Display for Keeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Login(file) => file.display().fmt(f),
            Self::DataFolder(folder) => folder.join(serve::OWNER_TOKEN_FILE).display().fmt(f),
        }
    }
}

/// Points a login that was saved for the old URL at the new one.
pub fn follow_move(old_url: &str, new: &Owner) -> Result<()> {
    let login = Keeper::Login(login_file()?);
    if login.read()?.is_some_and(|it| it.client().is_ok_and(|it| it.hub().url() == old_url)) {
        login.write(&Credentials { url: new.hub().url().to_owned(), token: new.token().clone() })?;
        crate::output::remark(format_args!("Saved the new URL in {login}."));
    }
    Ok(())
}

pub fn login_file() -> Result<PathBuf> {
    Ok(etcetera::choose_base_strategy()?.config_dir().join("agenthub/login.toml"))
}

/// An agent acts for whoever wrote the comment, so it must not become the owner by accident.
pub fn refuse_inside_a_run() -> Result<()> {
    ensure!(
        variable(RUN_TOKEN).is_none(),
        "the owner's saved credentials are not used inside a run ({RUN_TOKEN} is set). \
         An agent can use `agenthub reply` and `agenthub status`"
    );
    Ok(())
}

pub struct Connection {
    pub owner: Owner,
    pub token: Token,
    /// Where the token came from, unless from the environment.
    pub keeper: Option<Keeper>,
}

impl Connection {
    pub fn find(data: Option<PathBuf>) -> Result<Self> {
        let (credentials, keeper) = match (data, variable(URL), variable(OWNER_TOKEN)) {
            (None, Some(url), Some(token)) => (Credentials { url, token: Token::new(&token) }, None),
            (None, None, Some(_)) => bail!("{OWNER_TOKEN} is set but {URL} is not. Set both, or neither"),
            (data, url, _) => {
                refuse_inside_a_run()?;
                let (credentials, keeper) = match data {
                    Some(folder) => of_data_folder(folder)?,
                    None => first_kept(url.as_deref())?,
                };
                (credentials, Some(keeper))
            }
        };
        let owner = credentials.client().with_context(|| token_source(keeper.as_ref()))?;
        Ok(Self { owner, token: credentials.token, keeper })
    }

    pub fn url(&self) -> &str {
        self.owner.hub().url()
    }

    pub fn advise(&self, error: anyhow::Error) -> anyhow::Error {
        advise(error, self.url(), &token_source(self.keeper.as_ref()))
    }
}

fn of_data_folder(folder: PathBuf) -> Result<(Credentials, Keeper)> {
    let keeper = Keeper::DataFolder(folder.clone());
    let credentials = keeper.read_usable()?.with_context(|| {
        format!(
            "no hub with an owner token is running in {folder:?}. Start one with `agenthub serve --data {folder:?}`"
        )
    })?;
    Ok((credentials, keeper))
}

fn first_kept(wanted_url: Option<&str>) -> Result<(Credentials, Keeper)> {
    let wanted = wanted_url.map(Hub::new).transpose().context(URL)?;
    for keeper in Keeper::all()? {
        if let Some(credentials) = keeper.read_usable()?
            && wanted.as_ref().is_none_or(|hub| hub.url() == credentials.url)
        {
            return Ok((credentials, keeper));
        }
    }
    match wanted.as_ref().map(Hub::url) {
        Some(url) => bail!("no token is saved for {url}. Set {OWNER_TOKEN}, or run `agenthub login {url}`"),
        None => bail!(
            "no hub to manage. Start one with `agenthub up` or `agenthub serve`, name a running one's \
             folder with `--data DIR`, or run `agenthub login URL`"
        ),
    }
}

fn token_source(keeper: Option<&Keeper>) -> String {
    keeper.map_or_else(|| format!("{URL} and {OWNER_TOKEN}"), Keeper::to_string)
}

/// Adds the next step to the failures that any call can meet.
pub fn advise(error: anyhow::Error, url: &str, source: &str) -> anyhow::Error {
    match error.downcast_ref() {
        Some(Error::Http(_)) => anyhow!(
            "cannot reach the hub at {url} (from {source}): {}. Check that it is running and that the URL is right",
            error.root_cause()
        ),
        Some(Error::Status(_) | Error::Decode(_)) => {
            anyhow!("{error}. Check that {url} (from {source}) is the instance URL")
        }
        Some(Error::Refused(problem)) if problem.code == Code::Unauthorized => anyhow!(
            "{url} refused the owner token (from {source}). Give the current one to `agenthub login {url}`"
        ),
        _ => error,
    }
}
