//! The races in the console's queries, and a change of master key.

use agenthub_domain::credential::TokenHash;
use futures_util::future::join_all;

use super::{Fixture, NOW, master_key, new_postgres_database, owner};
use crate::console::{Founder, Identity, Issuer, Link, PersonId, Role};
use crate::provider::NewAccount;
use crate::{Error, Location, MasterKey, Store};

on_both_databases!(
    racing_creations_keep_to_a_persons_limit,
    two_owners_cannot_both_leave,
    a_link_is_taken_once_and_only_in_time,
    a_new_master_key_is_used_only_from_its_rotation_on,
);

async fn person(store: &Store, name: &str) -> PersonId {
    let identity = Identity { issuer: Issuer::Link, subject: name.into(), name: name.into(), email: None };
    store.save_person(&identity, true).await.unwrap()
}

async fn racing_creations_keep_to_a_persons_limit(location: Location) {
    let store = &Store::open(&location, &master_key()).await.unwrap();
    let (person, plan) = (person(store, "alice").await, &"standard".parse().unwrap());
    let create = async |number| {
        let (name, founder) =
            (&format!("shop-{number}").parse().unwrap(), Some(Founder { person, most_instances: Some(2) }));
        store
            .open_account(NewAccount { name, plan: None, default_plan: plan, owner: owner(), founder }, NOW)
            .await
    };
    assert_eq!(join_all((0..6).map(create)).await.into_iter().flatten().count(), 2);
    assert_eq!(store.memberships(person, "", 9).await.unwrap().len(), 2);
    assert_eq!(store.accounts(&Default::default(), 9).await.unwrap().len(), 2);
}

async fn two_owners_cannot_both_leave(location: Location) {
    let Fixture { store, id, .. } = Fixture::new(&location, "shop").await;
    let (tenant, owners) = (store.tenant(id), [person(&store, "alice").await, person(&store, "bob").await]);
    for owner in owners {
        tenant.admit(owner, Role::Owner).await.unwrap();
    }
    let left = join_all(owners.map(|owner| tenant.change_role(owner, None, true))).await;
    assert_eq!((left.into_iter().flatten().count(), tenant.members(None, 9).await.unwrap().len()), (1, 1));
}

async fn a_link_is_taken_once_and_only_in_time(location: Location) {
    let (store, token) =
        (Store::open(&location, &master_key()).await.unwrap(), TokenHash::from("a".to_owned()));
    store.add_link(&token, &Link::SignUp, NOW, NOW.plus_secs(1)).await.unwrap();
    assert!(store.session(&token, NOW).await.unwrap().is_none(), "a link is no session");
    assert!(store.take_link(&token, NOW.plus_secs(1)).await.unwrap().is_none());
    let taken = join_all((0..4).map(|_| store.take_link(&token, NOW))).await;
    assert_eq!(taken.into_iter().filter_map(Result::unwrap).count(), 1);
}

async fn a_new_master_key_is_used_only_from_its_rotation_on(location: Location) {
    let (old, new) = (master_key(), MasterKey::generate());
    assert!(matches!(
        Store::open(&location, &new).await.unwrap().rotate_master_key().await,
        Err(Error::Unused)
    ));
    let Fixture { store: before, id: first, .. } = Fixture::new(&location, "first").await;
    before.check_master_key().await.unwrap();
    let both = Store::open_rotating(&location, &new, Some(&old)).await.unwrap();
    both.check_master_key().await.unwrap();
    let second = both.create_instance("second", owner()).await.unwrap();
    before.keys(second).await.expect("a replica that has only the old key is still running");
    let after = Store::open(&location, &new).await.unwrap();
    assert!(matches!(after.check_master_key().await, Err(Error::WrongMasterKey)));

    assert_eq!((both.rotate_master_key().await.unwrap(), both.rotate_master_key().await.unwrap()), (2, 0));
    after.check_master_key().await.unwrap();
    assert_eq!(after.tenant(first).catalog().await.unwrap().platforms().len(), 1);
    assert!(matches!(before.ping().await, Err(Error::WrongMasterKey)));
    assert!(matches!(before.create_instance("third", owner()).await, Err(Error::WrongMasterKey)));
}
