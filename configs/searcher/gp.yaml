name: gp
