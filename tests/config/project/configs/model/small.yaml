_target_: app.model.Regressor
latent: 2
head: ${double:${.latent}}
