/// Its words go into the ledger, so they hold no text and no secret.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("the platform refused the credentials ({0})")]
    Unauthorized(String),
    /// The same request would be refused again.
    #[error("{0}")]
    Refused(String),
    #[error("{reason}")]
    Failed { reason: String, retry_after_secs: Option<u64> },
    #[error("the hub cannot commit now")]
    Hub,
}

impl Error {
    pub(crate) fn failed(reason: impl ToString) -> Self {
        Self::Failed { reason: reason.to_string(), retry_after_secs: None }
    }

    pub(crate) fn refused(reason: impl ToString) -> Self {
        Self::Refused(reason.to_string())
    }

    /// Credentials can be replaced, so a callback waits for that.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Refused(_))
    }

    pub fn retry_after_secs(&self) -> Option<u64> {
        if let Self::Failed { retry_after_secs, .. } = self { *retry_after_secs } else { None }
    }
}

/// For a lookup whose refusal is an answer.
pub(crate) fn unless_refused<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Refused(_)) => Ok(None),
        result => result.map(Some),
    }
}
